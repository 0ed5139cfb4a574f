package collector

import (
	"maps"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/store"
)

// endlessTraces stops storing a trace that has far more spans than a reader is shown.
// It counts one span in a few hundred, so that ordinary traces cost it almost nothing.
type endlessTraces struct {
	tallies  map[otlp.TraceID]tally
	cutting  bool // some trace is over the limit
	sequence uint64
	swept    time.Time
}

type tally struct {
	spans int
	seen  time.Time
}

const (
	tallyOneIn = 512
	// The margin is many times the counting error, so a trace that is cut is always marked as truncated.
	endlessSpans = store.MaxTraceSpans * 3 / 2
	tallyIdle    = 10 * time.Minute
)

// cut removes, in place, the spans of traces that are over the limit.
func (e *endlessTraces) cut(now time.Time, spans []store.KeptSpan) []store.KeptSpan {
	if e.tallies == nil {
		e.tallies = map[otlp.TraceID]tally{}
	}
	if now.Sub(e.swept) > tallyIdle || len(e.tallies) > 100_000 {
		crowded := len(e.tallies) > 100_000
		maps.DeleteFunc(e.tallies, func(_ otlp.TraceID, t tally) bool {
			return now.Sub(t.seen) > tallyIdle || crowded && t.spans < 8*tallyOneIn
		})
		e.swept = now
	}
	return slices.DeleteFunc(spans, func(span store.KeptSpan) bool {
		// A generator of our own picks the spans, so that no pattern in the input can fool the count.
		if e.sequence = e.sequence*6364136223846793005 + 1442695040888963407; e.sequence>>40%tallyOneIn == 0 {
			t := tally{e.tallies[span.TraceID].spans + tallyOneIn, now}
			e.tallies[span.TraceID], e.cutting = t, e.cutting || t.spans > endlessSpans
		}
		return e.cutting && e.tallies[span.TraceID].spans > endlessSpans
	})
}
