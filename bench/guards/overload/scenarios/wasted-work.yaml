name: wasted work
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
  - {for: 60s}
  - {for: 10s, load: 0.015}
