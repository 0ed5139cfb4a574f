name: small clients
services:
  client: {instances: 2000, client: true}
  backend: {workers: 10, no_sdk: true, finishes_abandoned: true}
flows:
  - {route: poll, rate: 2000, service: client, calls: [{service: backend, work: 10ms}]}
phases:
  - {for: 10s, load: 0.3, warm_up: true}
  - {for: 60s}
  - {for: 10s, load: 0.3}
