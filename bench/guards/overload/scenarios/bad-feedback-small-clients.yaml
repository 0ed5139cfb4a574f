name: bad feedback, small clients
services:
  client: {instances: 2000, client: true}
  backend: {workers: 10, no_sdk: true, finishes_abandoned: true}
flows:
  - {route: poll, rate: 2000, service: client, calls: [{service: backend, work: 10ms}]}
phases:
  - {for: 10s, load: 0.3, warm_up: true}
  - {for: 20s, loss: 0.5}
  - {for: 20s, loss: 0.5, lag: 4s}
  - {for: 20s, loss: 0.5, lag: 30s}
  - {for: 60s, loss: 1} # the collector is down
  - {for: 30s}
