# The Collector doing Vagus's default job, less any index or durability: span
# metrics, tail sampling and a zstd file. The benchmark fills in the addresses.
receivers:
  otlp:
    protocols:
      http: {endpoint: "$OTLP_HTTP"}
      grpc: {endpoint: "$OTLP_GRPC", max_recv_msg_size_mib: 64}
connectors:
  span_metrics:
    histogram: {exponential: {max_size: 320}}
    metrics_flush_interval: 5s
processors:
  tail_sampling:
    decision_wait: 10s
    num_traces: 200000
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: slow, type: latency, latency: {threshold_ms: 250}}
      - {name: rest, type: probabilistic, probabilistic: {sampling_percentage: 10}}
exporters:
  file/traces: {path: data/traces.zst, format: proto, compression: zstd}
  file/metrics: {path: data/metrics.zst, format: proto, compression: zstd}
service:
  telemetry: {metrics: {level: none}, logs: {level: warn}}
  pipelines:
    traces/all: {receivers: [otlp], exporters: [span_metrics]}
    traces/kept: {receivers: [otlp], processors: [tail_sampling], exporters: [file/traces]}
    metrics: {receivers: [span_metrics], exporters: [file/metrics]}
