listen: {http: "0.0.0.0:7470", otlp_grpc: "0.0.0.0:4317", otlp_http: "0.0.0.0:4318"}
access:
  tokens: /etc/vagus-tokens/tokens.yaml
kafka:
  brokers: ["kafka.example:9092"]
elasticsearch:
  urls: ["https://elasticsearch.example:9200"]
influxdb:
  url: https://influxdb.example:8086
  org: example
