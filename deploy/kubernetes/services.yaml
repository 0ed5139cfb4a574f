apiVersion: v1
kind: Service
metadata: {name: vagus-agent}
spec:
  selector: {app.kubernetes.io/name: vagus, app.kubernetes.io/component: agent}
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: kubernetes.io/h2c}
    - {name: otlp-http, port: 4318}
---
apiVersion: v1
kind: Service
metadata: {name: vagus}
spec:
  selector: {app.kubernetes.io/name: vagus, app.kubernetes.io/component: query}
  ports:
    - {name: http, port: 7470}
