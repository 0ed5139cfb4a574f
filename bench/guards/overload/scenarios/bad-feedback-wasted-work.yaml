name: bad feedback, wasted work
services:
  front: {instances: 2}
  M: {workers: 10}
  D: {workers: 4}
flows:
  - route: A
    rate: 4000
    service: front
    work: 200us
    calls: [{service: M, work: 10ms}, {service: D, work: 40ms}]
  - route: B
    rate: 900
    service: front
    work: 200us
    calls: [{service: M, work: 10ms}]
phases:
  - {for: 10s, load: 0.015, warm_up: true}
  - {for: 20s, loss: 0.5}
  - {for: 20s, loss: 0.5, lag: 4s}
  - {for: 20s, loss: 0.5, lag: 30s}
  - {for: 60s, loss: 1} # the collector is down
  - {for: 30s}
