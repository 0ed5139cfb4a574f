# A quarter of the rates, so that two cores can carry it with real processes.
name: wasted work, quarter size
services:
  front: {}
  M: {workers: 5}
  D: {workers: 2}
flows:
  - route: A
    rate: 1000
    service: front
    work: 200us
    calls: [{service: M, work: 20ms}, {service: D, work: 80ms}]
  - route: B
    rate: 225
    service: front
    work: 200us
    calls: [{service: M, work: 20ms}]
phases:
  - {for: 10s, load: 0.015, warm_up: true}
  - {for: 60s}
  - {for: 10s, load: 0.015}
