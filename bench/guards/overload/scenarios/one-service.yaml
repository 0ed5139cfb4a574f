name: one service, 3x
services:
  api: {workers: 16}
flows:
  - {route: get, rate: 1600, service: api, work: 10ms}
phases:
  - {for: 10s, load: 0.6, warm_up: true}
  - {for: 30s, load: 3}
