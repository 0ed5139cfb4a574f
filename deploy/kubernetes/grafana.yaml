# A Grafana with Vagus's dashboards and data sources. If you have one already,
# leave this file out and run `vagus dashboards --grafana URL`.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: grafana}
spec:
  serviceName: grafana
  selector: {matchLabels: {app.kubernetes.io/name: grafana}}
  template:
    metadata: {labels: {app.kubernetes.io/name: grafana}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 472, fsGroup: 472, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: dashboards
          image: vagus
          args: [dashboards, --out, /provisioning, --vagus-url, "http://vagus:7470"]
          # The files only name this variable. Grafana fills it in.
          env: [{name: VAGUS_READ_TOKEN, value: named}]
          volumeMounts: [{name: provisioning, mountPath: /provisioning}]
      containers:
        - name: grafana
          image: grafana/grafana:12.2.0
          env: [{name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}]
          envFrom: [{secretRef: {name: grafana}}]
          readinessProbe: {httpGet: {path: /api/health, port: 3000}}
          volumeMounts:
            - {name: provisioning, mountPath: /etc/grafana/provisioning, readOnly: true}
            - {name: data, mountPath: /var/lib/grafana}
      volumes: [{name: provisioning, emptyDir: {}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: grafana}
spec:
  selector: {app.kubernetes.io/name: grafana}
  ports:
    - {name: http, port: 3000}
