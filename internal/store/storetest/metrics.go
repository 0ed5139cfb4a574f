package storetest

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/value"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/store"
)

// MetricCases lists the contract of store.Metrics.
func MetricCases() []Case[store.Metrics] {
	return []Case[store.Metrics]{
		{"totals come back by width and range", totalsComeBack},
		{"the highest revision wins in any order", highestRevisionWins},
		{"samples come back as they were sent", samplesComeBack},
		{"series are found by their labels and times", seriesAreFound},
		{"awkward labels keep series apart", awkwardLabels},
		{"fine tiers expire first", fineTiersExpireFirst},
	}
}

func spanSeries(service string, more ...string) store.Series {
	return store.Series{Labels: labels.FromStrings(append(more, "__name__", store.SpanDuration, store.LabelService, service)...), Kind: store.SpanRollups}
}

// total holds count observations at the start of its window.
func total(start time.Time, width time.Duration, revision int64, count int) store.Total {
	var r rollup.Rollup
	for i := range count {
		r.Observe(start.UnixMilli(), float64(i)/10, 1)
	}
	return store.Total{Start: time.UnixMilli(start.UnixMilli()), Width: width, Lineage: math.MaxUint64 - 1, Offset: revision + 7, Revision: revision, Rollup: r.Append(nil)}
}

func writeTotals(t *testing.T, metrics store.Metrics, tenant string, series store.Series, totals ...store.Total) {
	t.Helper()
	must(t, metrics.Write(t.Context(), tenant, []store.Row{{Series: series, Arrival: time.Now(), Totals: totals}}))
}

func wantTotals(t *testing.T, metrics store.Metrics, tenant string, series store.Series, width time.Duration, ranges []store.Range, want ...store.Total) {
	t.Helper()
	var got []store.Total
	names := []labels.Labels{spanSeries("never stored").Labels, series.Labels}
	must(t, metrics.Totals(t.Context(), tenant, names, width, ranges, func(index int, total store.Total) error {
		if index != 1 {
			return fmt.Errorf("got a total for series %d", index)
		}
		total.Start = time.UnixMilli(total.Start.UnixMilli())
		got = append(got, total)
		return nil
	}))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s has totals\n%+v, want\n%+v", series.Labels, got, want)
	}
}

// yesterday is a time on the edge of every tier's windows, and within every tier's retention.
func yesterday() time.Time { return time.Now().Truncate(24 * time.Hour).Add(-24 * time.Hour) }

func always() []store.Range {
	return []store.Range{{Start: time.Unix(0, 0), End: time.Unix(0, math.MaxInt64)}}
}

func totalsComeBack(t *testing.T, open func() store.Metrics) {
	metrics, start, shop := open(), yesterday().Add(24*time.Hour-20*time.Second), spanSeries("shop")
	var fine []store.Total
	for i := range 5 {
		fine = append(fine, total(start.Add(time.Duration(i)*rollup.Window), rollup.Window, 1, i+1))
	}
	coarse := total(fine[2].Start, time.Hour, 1, 50)
	writeTotals(t, metrics, "acme", shop, append(slices.Clip(fine), coarse)...)
	writeTotals(t, metrics, "acme", spanSeries("shop", "operation", "more labels"), total(start, rollup.Window, 9, 9))
	writeTotals(t, metrics, "other", shop, total(start, rollup.Window, 9, 9))

	metrics = open()
	wantTotals(t, metrics, "acme", shop, rollup.Window, always(), fine...)
	wantTotals(t, metrics, "acme", shop, time.Hour, always(), coarse)
	wantTotals(t, metrics, "acme", shop, time.Minute, always())
	wantTotals(t, metrics, "nobody", shop, rollup.Window, always())
	apart := []store.Range{{Start: fine[0].Start, End: fine[1].Start}, {Start: fine[1].Start.Add(time.Millisecond), End: fine[3].Start.Add(time.Millisecond)}}
	wantTotals(t, metrics, "acme", shop, rollup.Window, apart, fine[0], fine[2], fine[3])
}

func highestRevisionWins(t *testing.T, open func() store.Metrics) {
	metrics, shop := open(), spanSeries("shop")
	for _, revision := range []int64{9, 100, 100, 10} {
		writeTotals(t, metrics, "acme", shop, total(yesterday(), rollup.Window, revision, int(revision)))
	}
	wantTotals(t, metrics, "acme", shop, rollup.Window, always(), total(yesterday(), rollup.Window, 100, 100))
}

func samplesComeBack(t *testing.T, open func() store.Metrics) {
	h := rollup.Histogram{
		Scale: 3, Count: 10, Zero: 1, ZeroThreshold: 0.001,
		Positive: rollup.Buckets{Offset: -2, Counts: []float64{2, 0, 0, 3}}, Negative: rollup.Buckets{Offset: 5, Counts: []float64{4}},
	}
	var sent []store.Sample
	for _, v := range []float64{0, -1.5, 0.1 + 0.2, 1 << 60, math.MaxFloat64, math.Inf(-1), math.NaN(), math.Float64frombits(value.StaleNaN)} {
		sent = append(sent, store.Sample{Time: yesterday().UnixMilli() + int64(len(sent)), Value: v})
	}
	sent = append(sent, store.Sample{Time: sent[0].Time + 100, Histogram: h.Prometheus(-7.5)})
	row := store.Row{Series: store.Series{Labels: labels.FromStrings("__name__", "level", store.LabelService, "shop"), Kind: store.Gauge}, Arrival: time.Now(), Samples: sent}
	metrics := open()
	must(t, metrics.Write(t.Context(), "acme", []store.Row{row}))
	must(t, metrics.Write(t.Context(), "acme", []store.Row{row}))

	var got []store.Sample
	after := []store.Range{{Start: time.UnixMilli(sent[1].Time), End: time.Now()}}
	must(t, open().Samples(t.Context(), "acme", []labels.Labels{row.Series.Labels}, after, func(_ int, sample store.Sample) error {
		got = append(got, sample)
		return nil
	}))
	if !slices.EqualFunc(got, sent[1:], func(a, b store.Sample) bool {
		sameHistogram := a.Histogram == b.Histogram || a.Histogram != nil && a.Histogram.Equals(b.Histogram)
		return a.Time == b.Time && math.Float64bits(a.Value) == math.Float64bits(b.Value) && sameHistogram
	}) {
		t.Errorf("got %v, want %v", got, sent[1:])
	}
}

func seriesAreFound(t *testing.T, open func() store.Metrics) {
	metrics, start := open(), yesterday()
	counter := store.Series{Labels: labels.FromStrings("__name__", "sold_total", store.LabelService, "shop"), Kind: store.DeltaCounter, Unit: "{item}", Help: "Items sold."}
	writeTotals(t, metrics, "acme", counter, total(start.Add(6*time.Hour), rollup.Window, 1, 1))
	writeTotals(t, metrics, "acme", counter, total(start, rollup.Window, 1, 1))
	writeTotals(t, metrics, "acme", spanSeries("shop", "peer", "db"), total(start, rollup.Window, 1, 1))
	writeTotals(t, metrics, "acme", spanSeries("bank"), total(start.Add(12*time.Hour), rollup.Window, 1, 1))
	writeTotals(t, metrics, "other", spanSeries("spy"), total(start, rollup.Window, 1, 1))

	metrics = open()
	find := func(want int, within store.Range, matchers ...*labels.Matcher) []store.Series {
		t.Helper()
		found, err := metrics.Series(t.Context(), "acme", within, matchers...)
		if must(t, err); len(found) != want {
			t.Fatalf("%v in %v found %v, want %d series", matchers, within, found, want)
		}
		return found
	}
	find(3, store.Range{})
	find(2, store.Range{}, labels.MustNewMatcher(labels.MatchEqual, store.LabelService, "shop"))
	find(2, store.Range{}, labels.MustNewMatcher(labels.MatchEqual, "peer", ""))
	find(1, store.Range{}, labels.MustNewMatcher(labels.MatchRegexp, "__name__", "vagus.*"), labels.MustNewMatcher(labels.MatchNotEqual, "peer", "db"))
	find(1, store.Range{Start: start.Add(10 * time.Hour)})
	find(2, store.Range{End: start.Add(time.Second)})
	got := find(1, store.Range{}, labels.MustNewMatcher(labels.MatchEqual, "__name__", "sold_total"))[0]
	if got.Data.Start.After(start) || !got.Data.End.After(start.Add(6*time.Hour)) || time.Since(got.Arrival).Abs() > 61*time.Minute {
		t.Errorf("its data is said to be in %v, and to have arrived at %v", got.Data, got.Arrival)
	}
	if !labels.Equal(got.Labels, counter.Labels) || got.Kind != counter.Kind || got.Unit != counter.Unit || got.Help != counter.Help {
		t.Errorf("got %+v, want %+v", got, counter)
	}
}

func awkwardLabels(t *testing.T, open func() store.Metrics) {
	metrics := open()
	values := []string{`ends in \`, `ends in \\`, "new\nline", `new\nline`, "a=b,c d", `'"`, " ", "ü", "Ü", "/.*/"}
	for i, text := range values {
		writeTotals(t, metrics, "acme", spanSeries(text, "operation", text, "time", text), total(yesterday(), rollup.Window, 1, i+1))
	}
	for i, text := range values {
		series := spanSeries(text, "operation", text, "time", text)
		wantTotals(t, metrics, "acme", series, rollup.Window, always(), total(yesterday(), rollup.Window, 1, i+1))
		found, err := metrics.Series(t.Context(), "acme", store.Range{}, labels.MustNewMatcher(labels.MatchEqual, store.LabelService, text))
		if must(t, err); len(found) != 1 || !labels.Equal(found[0].Labels, series.Labels) {
			t.Errorf("for %q, found %v", text, found)
		}
	}
}

// A store whose server does the deleting may leave this case out.
func fineTiersExpireFirst(t *testing.T, open func() store.Metrics) {
	metrics, shop := open(), spanSeries("shop")
	fine, coarse := total(yesterday(), rollup.Window, 1, 1), total(yesterday(), time.Hour, 1, 1)
	writeTotals(t, metrics, "acme", shop, fine, coarse)
	must(t, metrics.Expire(t.Context(), time.Now()))
	wantTotals(t, metrics, "acme", shop, rollup.Window, always(), fine)

	must(t, metrics.Expire(t.Context(), time.Now().Add(10*24*time.Hour)))
	metrics = open()
	wantTotals(t, metrics, "acme", shop, rollup.Window, always())
	wantTotals(t, metrics, "acme", shop, time.Hour, always(), coarse)

	must(t, metrics.Expire(t.Context(), time.Now().Add(MetricRetention+10*24*time.Hour)))
	metrics = open()
	wantTotals(t, metrics, "acme", shop, time.Hour, always())
	if found, err := metrics.Series(t.Context(), "acme", store.Range{}); err != nil || len(found) > 0 {
		t.Errorf("after the whole retention, found %v, %v", found, err)
	}
}
