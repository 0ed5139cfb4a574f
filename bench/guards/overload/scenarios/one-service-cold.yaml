name: one service, 3x from the start
services:
  api: {workers: 16}
flows:
  - {route: get, rate: 1600, service: api, work: 10ms}
phases:
  - {for: 30s, load: 3}
