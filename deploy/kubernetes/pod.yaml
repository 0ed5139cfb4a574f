# What every role's pod has.
apiVersion: apps/v1
kind: Deployment
metadata: {name: every-role}
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 70
      automountServiceAccountToken: false
      # They would be VAGUS_* variables, which are settings.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: vagus
          image: vagus
          env:
            - {name: VAGUS_CONFIG, value: /etc/vagus/vagus.yaml}
          envFrom:
            - secretRef: {name: vagus-passwords, optional: true}
          livenessProbe: {httpGet: {path: /healthz, port: 7470}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 7470}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: settings, mountPath: /etc/vagus, readOnly: true}
            - {name: tokens, mountPath: /etc/vagus-tokens, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: vagus}}
        - {name: tokens, secret: {secretName: vagus-tokens}}
