package traces

import (
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

// Summary is a trace as one line of a list.
type Summary struct {
	TraceID       string    `json:"trace_id"`
	RootService   string    `json:"root_service"`
	RootOperation string    `json:"root_operation"`
	Start         time.Time `json:"start"`
	DurationMs    float64   `json:"duration_ms"`
	Spans         int       `json:"spans"`
	ErrorSpans    int       `json:"error_spans"`
	Partial       bool      `json:"partial"`
}

// Summary describes the trace. Without a root span, the earliest orphan stands in.
func (t *Tree) Summary() Summary {
	summary := Summary{
		TraceID: t.ID.String(), RootService: t.Nodes[0].Service(), RootOperation: string(t.Nodes[0].Name),
		Start: otlp.Time(t.Start).UTC(), DurationMs: Milliseconds(t.Duration), Spans: len(t.Nodes), Partial: t.Partial(),
	}
	for i := range t.Nodes {
		if t.Nodes[i].Failed() {
			summary.ErrorSpans++
		}
	}
	return summary
}
