name: retries
attempts: 3
attempt_timeout: 150ms
services:
  front: {}
  middle: {}
  back: {}
  store: {workers: 10, no_sdk: true, finishes_abandoned: true}
flows:
  - route: get
    rate: 800
    service: front
    work: 200us
    calls:
      - service: middle
        work: 200us
        calls:
          - {service: back, work: 200us, calls: [{service: store, work: 10ms}]}
phases:
  - {for: 10s, warm_up: true}
  - {for: 10s, workers: {store: 2}}
  - {for: 30s}
