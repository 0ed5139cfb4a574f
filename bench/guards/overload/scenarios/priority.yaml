name: priority
services:
  checkout: {}
  reports: {}
  shared: {workers: 10}
flows:
  - {route: pay, rate: 600, priority: critical, service: checkout, work: 200us, calls: [{service: shared, work: 10ms}]}
  - {route: export, rate: 3400, priority: batch, service: reports, work: 200us, calls: [{service: shared, work: 10ms}]}
phases:
  - {for: 10s, load: 0.15, warm_up: true}
  - {for: 60s}
  - {for: 10s, load: 0.15}
