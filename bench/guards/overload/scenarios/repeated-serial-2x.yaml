name: repeated calls, serial, 2x
services:
  front: {instances: 2}
  D: {workers: 20}
flows:
  - route: page
    rate: 500
    service: front
    work: 200us
    parallel: false
    calls: [&call {service: D, work: 10ms}, *call, *call, *call]
phases:
  - {for: 10s, load: 0.6, warm_up: true}
  - {for: 60s, load: 2}
  - {for: 10s, load: 0.6}
