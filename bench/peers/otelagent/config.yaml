# The Collector as a host's agent. It acknowledges, as Vagus does, only what is synced to its queue.
extensions:
  file_storage:
    directory: ${DATA}
    fsync: true
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${LISTEN}
        max_request_body_size: 67108864
  filelog:
    include: ["${LOG}"]
    start_at: beginning
    storage: file_storage
    operators:
      - type: regex_parser
        regex: '^(?P<client>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<target>\S+) [^"]*" (?P<status>\d+) (?P<size>\S+) "(?P<referer>[^"]*)" "(?P<agent>[^"]*)"'
        timestamp:
          parse_from: attributes.time
          layout: "%d/%b/%Y:%H:%M:%S %z"
exporters:
  otlphttp:
    endpoint: ${SINK}
    compression: ${COMPRESSION}
    sending_queue:
      storage: file_storage
      block_on_overflow: true
service:
  extensions: [file_storage]
  telemetry:
    metrics:
      level: none
    logs:
      level: warn
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlphttp]
    logs:
      receivers: [filelog]
      exporters: [otlphttp]
