name: one service, 0.6x
services:
  api: {workers: 16}
flows:
  - {route: get, rate: 1600, service: api, work: 10ms}
phases:
  - {for: 120s, load: 0.6}
