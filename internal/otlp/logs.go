package otlp

// LogSpanName marks a span that only carries a log record, as its one event, to the span that is its
// parent. It is not counted, has no say in its trace's verdict, and is folded into its parent on reading.
const LogSpanName = "(log)"

// CarriesLog reports whether the span is named LogSpanName.
func (s *Span) CarriesLog() bool { return string(s.Name) == LogSpanName }
