apiVersion: apps/v1
kind: Deployment
metadata: {name: vagus-agent}
spec:
  replicas: 2
  selector:
    matchLabels: &agent {app.kubernetes.io/name: vagus, app.kubernetes.io/component: agent}
  template:
    metadata: {labels: *agent}
    spec:
      containers:
        - name: vagus
          args: [serve, --roles, agent]
          resources: {requests: {cpu: 500m, memory: 512Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vagus-collector}
spec:
  replicas: 2
  selector:
    matchLabels: &collector {app.kubernetes.io/name: vagus, app.kubernetes.io/component: collector}
  template:
    metadata: {labels: *collector}
    spec:
      containers:
        - name: vagus
          args: [serve, --roles, collector]
          resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vagus-aggregator}
spec:
  replicas: 2
  selector:
    matchLabels: &aggregator {app.kubernetes.io/name: vagus, app.kubernetes.io/component: aggregator}
  template:
    metadata: {labels: *aggregator}
    spec:
      containers:
        - name: vagus
          args: [serve, --roles, aggregator]
          resources: {requests: {cpu: 250m, memory: 512Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vagus-query}
spec:
  replicas: 2
  selector:
    matchLabels: &query {app.kubernetes.io/name: vagus, app.kubernetes.io/component: query}
  template:
    metadata: {labels: *query}
    spec:
      containers:
        - name: vagus
          args: [serve, --roles, query]
          resources: {requests: {cpu: 250m, memory: 1Gi}}
