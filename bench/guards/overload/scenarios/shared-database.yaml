name: shared database
services:
  P: {instances: 2}
  Q: {instances: 2}
  database: {workers: 20, no_sdk: true}
flows:
  - {route: lookup, rate: 6000, service: P, work: 200us, calls: [{service: database, work: 2ms}]}
  - {route: report, rate: 1000, service: Q, work: 200us, calls: [{service: database, work: 50ms}]}
phases:
  - {for: 10s, load: 0.2, warm_up: true}
  - {for: 60s}
  - {for: 10s, load: 0.2}
