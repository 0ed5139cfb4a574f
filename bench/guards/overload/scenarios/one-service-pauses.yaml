name: one service, 0.6x, pauses
services:
  api: {workers: 16, pause_every: 5s, pause_for: 100ms}
flows:
  - {route: get, rate: 1600, service: api, work: 10ms}
phases:
  - {for: 120s, load: 0.6}
