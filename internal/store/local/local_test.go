package local

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/vagus/vagus/internal/otlp/otlptest"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/internal/store/storetest"
)

func testOptions(retention time.Duration) Options {
	return Options{FS: vfs.NewMem(), Dir: "store", Retention: retention, Log: slog.New(slog.DiscardHandler), Stats: stats.New()}
}

// reopener returns a function that closes what it last opened, and opens it again.
func reopener[S io.Closer](t *testing.T, options Options, open func(Options) (S, error)) func() S {
	closeLast := func() error { return nil }
	t.Cleanup(func() { _ = closeLast() })
	return func() S {
		closeErr := closeLast()
		opened, err := open(options)
		if err != nil || closeErr != nil {
			t.Fatal(err, closeErr)
		}
		closeLast = opened.Close
		return opened
	}
}

func TestTraceConformance(t *testing.T) {
	for _, c := range storetest.TraceCases() {
		t.Run(c.Name, func(t *testing.T) {
			open := reopener(t, testOptions(storetest.TraceRetention), OpenTraces)
			c.Run(t, func() store.Traces { return open() })
		})
	}
}

func TestMetricConformance(t *testing.T) {
	for _, c := range storetest.MetricCases() {
		t.Run(c.Name, func(t *testing.T) {
			open := reopener(t, testOptions(storetest.MetricRetention), OpenMetrics)
			c.Run(t, func() store.Metrics { return open() })
		})
	}
}

func TestOldestTracesGoPastTheBudgetAndAreCounted(t *testing.T) {
	options, budget := testOptions(time.Hour), int64(1<<30)
	options.Budget = func() int64 { return budget }
	open := reopener(t, options, OpenTraces)
	addBlock := func(traces *Traces, n int) {
		writer, _ := traces.Writer(t.Context(), 0)
		defer writer.Close()
		span := otlptest.Root(otlptest.Service("shop"), n, "GET", time.Now(), time.Second)
		writer.Add(store.Batch{Tenant: "acme", Arrival: time.Now(), Spans: []store.KeptSpan{{Span: &span, Verdict: sampling.Verdict{Reason: sampling.All}}}})
		if err := writer.Sync(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	wantFrom := func(traces *Traces, first, end int) {
		t.Helper()
		if err := traces.Expire(t.Context(), time.Now()); err != nil {
			t.Fatal(err)
		}
		for n := range end {
			if _, err := traces.Trace(t.Context(), "acme", otlptest.TraceID(n)); errors.Is(err, store.ErrNotFound) != (n < first) {
				t.Errorf("trace %d: %v", n, err)
			}
		}
	}
	traces := open()
	for n := range 4 {
		addBlock(traces, n)
	}
	budget = traces.Bytes() * 5 / 8
	wantFrom(traces, 2, 4)
	if dropped := options.Stats.Sum("vagus_dropped_total", "disk_budget"); dropped != 2 {
		t.Errorf("counted %v spans", dropped)
	}
	budget = 0
	wantFrom(traces, 4, 4)

	budget, traces = 1<<30, open()
	addBlock(traces, 4)
	wantFrom(traces, 4, 5)
}

func TestNewerStoreIsRefused(t *testing.T) {
	options := testOptions(time.Hour)
	metrics, err := OpenMetrics(options)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(metrics.db.Set([]byte(keyVersion), []byte{formatVersion + 1}, pebble.Sync), metrics.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenMetrics(options); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}
