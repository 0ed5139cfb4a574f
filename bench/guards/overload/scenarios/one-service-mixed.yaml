name: one service, 0.6x, mixed calls
services:
  api: {workers: 16}
flows:
  - {route: get, rate: 1519, service: api, work: 2ms}
  - {route: get, rate: 81, service: api, work: 160ms}
phases:
  - {for: 120s, load: 0.6}
