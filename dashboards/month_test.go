package dashboards

import (
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/internal/store/local"
	"github.com/vagus/vagus/query/metrics"
	"github.com/vagus/vagus/query/promapi"
	"github.com/vagus/vagus/query/queries"
)

const month = 30 * 24 * time.Hour

// monthOfSpans is what the aggregator leaves of a series with this many spans a second: each tier, as far back as it is kept.
func monthOfSpans(random *rand.Rand, now time.Time, perSecond float64) (totals []store.Total) {
	for _, tier := range rollup.Tiers() {
		var shape rollup.Rollup
		for range int(min(math.Ceil(perSecond*tier.Width.Seconds()), 100_000)) {
			shape.Observe(0, 0.02*math.Exp(0.7*random.NormFloat64()), 1)
		}
		for start := now.Add(-tier.Retention(month)).Truncate(tier.Width); start.Before(now); start = start.Add(tier.Width) {
			shape.First, shape.Last = start.UnixMilli(), start.Add(tier.Width).UnixMilli()-1
			totals = append(totals, store.Total{Start: start, Width: tier.Width, Revision: 1, Rollup: shape.Append(nil)})
		}
	}
	slices.SortFunc(totals, func(a, b store.Total) int { return a.Start.Compare(b.Start) })
	return totals
}

// storeMonth has 12 services, each with 4 operations and 3 dependencies that succeed and fail, and 2 instances that report every 10 s.
func storeMonth(b *testing.B, now time.Time) *local.Metrics {
	m, err := local.OpenMetrics(local.Options{FS: vfs.Default, Dir: b.TempDir(), Retention: 3 * month, Log: slog.Default(), Stats: stats.New()})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = m.Close() })
	random := rand.New(rand.NewPCG(1, 1))
	var rows []store.Row
	write := func(row store.Row, kind store.SeriesKind, pairs ...string) {
		row.Series, row.Arrival = store.Series{Kind: kind, Labels: labels.FromStrings(pairs...)}, now
		rows = append(rows, row)
	}
	var samples []store.Sample
	for at := now.Add(-month); at.Before(now); at = at.Add(10 * time.Second) {
		samples = append(samples, store.Sample{Time: at.UnixMilli(), Value: float64(len(samples))})
	}
	for service := range 12 {
		name := fmt.Sprint("service", service)
		for operation := range 7 {
			role := []string{"entry", "true", "kind", "server"}
			if operation >= 4 {
				role = []string{"entry", "false", "kind", "client", "peer", []string{"redis", "postgresql", "auth"}[operation-4]}
			}
			for status, perSecond := range map[string]float64{"ok": 5, "error": 0.01} {
				write(store.Row{Totals: monthOfSpans(random, now, perSecond)}, store.SpanRollups,
					append(role, "__name__", store.SpanDuration, "service", name, "operation", fmt.Sprint(operation), "status", status)...)
			}
		}
		for _, metric := range []string{queries.ServerLimit, queries.ServerInFlight, queries.ServerRefusals} {
			for _, instance := range []string{"a", "b"} {
				write(store.Row{Samples: samples}, store.Gauge, "__name__", metric, "service", name, "instance", instance)
			}
		}
	}
	// Data comes in order of time, as it does in use.
	for end := now.Add(-month); len(rows[len(rows)-1].Samples) > 0; end = end.Add(time.Hour) {
		due := slices.Clone(rows)
		for i := range rows {
			totals := sort.Search(len(rows[i].Totals), func(n int) bool { return !rows[i].Totals[n].Start.Before(end) })
			samples := sort.Search(len(rows[i].Samples), func(n int) bool { return rows[i].Samples[n].Time >= end.UnixMilli() })
			due[i].Totals, rows[i].Totals = rows[i].Totals[:totals], rows[i].Totals[totals:]
			due[i].Samples, rows[i].Samples = rows[i].Samples[:samples], rows[i].Samples[samples:]
		}
		if err := m.Write(b.Context(), store.DefaultTenant, due); err != nil {
			b.Fatal(err)
		}
	}
	return m
}

// BenchmarkMonth asks each panel's queries over 30 days, as Grafana would: for all services, but one on the service's own dashboard.
func BenchmarkMonth(b *testing.B) {
	const step = month / maxPoints
	now, mux := time.Now(), http.NewServeMux()
	promapi.API{Metrics: metrics.NewReader(storeMonth(b, now))}.Register(mux)
	end := now.Truncate(step).Unix()
	for _, board := range (Setup{}).boards() {
		service := map[bool]string{true: "service3", false: ".*"}[board.UID == "vagus-service"]
		for _, panel := range board.Panels {
			for _, query := range panel.Queries {
				form := url.Values{"query": {fill(query.Expr, service, "3h", "3h10s", "30d")}, "start": {fmt.Sprint(end - int64(month.Seconds()))}, "end": {fmt.Sprint(end)}, "step": {"3h"}}
				path := map[bool]string{true: "query", false: "query_range"}[panel.Style == Figure]
				b.Run(board.UID+"/"+panel.Title, func(b *testing.B) {
					for b.Loop() {
						reply := httptest.NewRecorder()
						if mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/prometheus/api/v1/"+path+"?"+form.Encode(), nil)); reply.Code != http.StatusOK {
							b.Fatal(reply.Body)
						}
					}
				})
			}
		}
	}
}
