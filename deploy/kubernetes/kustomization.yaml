# Vagus's four roles, on a Kafka, an Elasticsearch and an InfluxDB that you already run.
# Name them in vagus.yaml and your image below, then:
#
#   kubectl create namespace vagus
#   kubectl -n vagus create secret generic vagus-tokens --from-file=tokens.yaml
#   kubectl -n vagus create secret generic vagus-passwords --from-literal=VAGUS_INFLUXDB_TOKEN=...
#   kubectl -n vagus create secret generic grafana --from-literal=VAGUS_READ_TOKEN=... --from-literal=GF_SECURITY_ADMIN_PASSWORD=...
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: vagus
resources: [roles.yaml, services.yaml, grafana.yaml]
patches:
  - {path: pod.yaml, target: {kind: Deployment}}
configMapGenerator:
  - {name: vagus, files: [vagus.yaml]}
images:
  - {name: vagus, newName: registry.example/vagus, newTag: dev}
