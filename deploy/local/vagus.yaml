# Vagus on the servers that `deploy/local/servers up` runs:
#
#   vagus serve --config deploy/local/vagus.yaml
kafka:
  brokers: ["127.0.0.1:9092"]
  partitions: 2
elasticsearch:
  urls: ["http://127.0.0.1:9200"]
influxdb:
  url: http://127.0.0.1:8086
