name: capacity drop
deadline: 60ms
services:
  api: {workers: 200}
flows:
  - {route: get, rate: 8000, service: api, work: 20ms}
phases:
  - {for: 5s, warm_up: true}
  - {for: 60s, workers: {api: 50}}
  - {for: 15s}
