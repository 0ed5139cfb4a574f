package alerts

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/internal/store/local"
	"github.com/vagus/vagus/query/metrics"
	"github.com/vagus/vagus/query/queries"
)

// BenchmarkRound evaluates 1,000 rules in one group. Each reads five minutes of its own 100 series:
// a third an error ratio, a third a p99, and a third the rate of counters that were sent as samples.
func BenchmarkRound(b *testing.B) {
	metricStore, err := local.OpenMetrics(local.Options{FS: vfs.Default, Dir: b.TempDir(), Retention: time.Hour, Log: slog.Default(), Stats: stats.New()})
	if err != nil {
		b.Fatal(err)
	}
	defer metricStore.Close()
	now := time.Now()
	spans, counter := store.Row{Arrival: now}, store.Row{Arrival: now}
	for _, width := range []time.Duration{rollup.Window, time.Minute, 10 * time.Minute} {
		for start := now.Add(-6 * time.Minute).Truncate(width); start.Before(now); start = start.Add(width) {
			var r rollup.Rollup
			for i := range int64(width.Seconds()) {
				r.Observe(start.UnixMilli()+1000*i, 0.01+float64(i*37%100)/1000, 1)
			}
			if spans.Totals = append(spans.Totals, store.Total{Start: start, Width: width, Revision: 1, Rollup: r.Append(nil)}); width == rollup.Window {
				counter.Samples = append(counter.Samples, store.Sample{Time: start.UnixMilli(), Value: float64(start.Unix())})
			}
		}
	}
	var file strings.Builder
	file.WriteString("groups:\n- name: all\n  rules:\n")
	for n := range 1000 {
		service := fmt.Sprint("service", n)
		scope := perService().Where(queries.Is(store.LabelService, service)).Over("5m")
		fmt.Fprintf(&file, "  - {alert: A%d, expr: '%s > 1000'}\n", n, []string{scope.ErrorRatio(), scope.Quantile(0.99), scope.RateOf("sold_total")}[n%3])
		rows := make([]store.Row, 100)
		for i := range rows {
			name := labels.NewBuilder(labels.FromStrings("service", service, "operation", fmt.Sprint(i/2), "status", []string{"ok", "error"}[i%2]))
			rows[i] = spans
			rows[i].Series = store.Series{Kind: store.SpanRollups, Labels: name.Set("__name__", store.SpanDuration).Labels()}
			if n%3 == 2 {
				rows[i] = counter
				rows[i].Series = store.Series{Kind: store.Counter, Labels: name.Set("__name__", "sold_total").Labels()}
			}
		}
		if err := metricStore.Write(b.Context(), store.DefaultTenant, rows); err != nil {
			b.Fatal(err)
		}
	}
	groups, err := parseRules("rules.yaml", []byte(file.String()))
	if err != nil {
		b.Fatal(err)
	}
	e := &evaluator{Manager: &Manager{options: Options{Metrics: metrics.NewReader(metricStore), Store: metricStore}}, runs: map[runKey]*ruleRun{}}
	for b.Loop() {
		e.evaluated = map[groupKey]time.Time{}
		e.evaluateGroups(b.Context(), groups, []string{store.DefaultTenant}, now)
		for _, run := range e.runs {
			if run.fault != nil {
				b.Fatal(run.fault)
			}
		}
	}
}
