name: slow or full, slow
deadline: 1s
services:
  api: {instances: 2}
  X: {workers: 100, no_sdk: true}
flows:
  - {route: get, rate: 700, service: api, work: 2ms}
  - {route: get, rate: 300, service: api, work: 2ms, calls: [{service: X, work: 20ms}]}
phases:
  - {for: 10s, warm_up: true}
  - {for: 60s, delay: {X: 200ms}}
  - {for: 10s}
