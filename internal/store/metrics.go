package store

import (
	"context"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/rollup"
)

// Metrics stores the totals of windows, and samples as they were sent. It merges nothing: the
// aggregator reads a window's total, adds to it and writes it back, at each of rollup.Tiers.
// Writes are durable and readable when they return, and safe to repeat.
type Metrics interface {
	// Write stores rows. Of two totals for one window, the higher Revision wins, in whichever
	// order they come. Of two samples at one time, either may.
	Write(ctx context.Context, tenant string, rows []Row) error

	// Series lists the series that pass every matcher and may have data in the range, in any order.
	Series(ctx context.Context, tenant string, within Range, matchers ...*labels.Matcher) ([]Series, error)

	// Totals calls visit with the totals of the given width that start in one of the ranges, which
	// are sorted and apart. Index is the series' place in the slice; one that is not stored has no
	// totals. Each series' totals come in order of time. Visit may keep them.
	Totals(ctx context.Context, tenant string, series []labels.Labels, width time.Duration, ranges []Range, visit func(index int, total Total) error) error

	// Samples is as Totals, for samples.
	Samples(ctx context.Context, tenant string, series []labels.Labels, ranges []Range, visit func(index int, sample Sample) error) error

	// Tenants lists, in order, those that have series.
	Tenants(ctx context.Context) ([]string, error)

	// Expire deletes what has outlived its tier's retention, counted from its last
	// arrival where the store can. Any node may call it.
	Expire(ctx context.Context, now time.Time) error
}

// SeriesKind says what a series holds and how PromQL sees it. The numbers are stored.
type SeriesKind uint8

// The kinds of series. The first three hold totals, and the rest samples.
const (
	SpanRollups    SeriesKind = iota + 1 // read as both SpanDuration and SpanCount
	DeltaCounter                         // the increase is the rollup's Sum
	DeltaHistogram                       // an exponential histogram
	Gauge
	Counter         // cumulative; also the parts of a summary or of a histogram with explicit bounds
	NativeHistogram // cumulative and exponential
)

// HasTotals reports whether the series is read with Totals rather than Samples.
func (k SeriesKind) HasTotals() bool { return k <= DeltaHistogram }

// Names and labels of the series that spans give. They are stored once, as SpanDuration.
const (
	SpanDuration = "vagus_span_duration_seconds"
	SpanCount    = "vagus_spans_total"
	SpanBuckets  = SpanDuration + "_bucket" // as a classic histogram, for heat maps

	LabelService     = "service" // on every series, also those from OTLP metrics
	LabelOperation   = "operation"
	LabelKind        = "kind"
	LabelEntry       = "entry"
	LabelPeer        = "peer"
	LabelStatus      = "status"
	LabelCode        = "code"
	LabelEnvironment = "environment"
	LabelVersion     = "version"
)

// OwnService is the service of the series that Vagus stores about itself.
const OwnService = "vagus"

// Series describes one stored series.
type Series struct {
	Labels     labels.Labels // with __name__
	Kind       SeriesKind
	Unit, Help string
	// Data is a range that holds all of the series' data; it may be up to a few minutes wider.
	// Arrival is when data last came for it, perhaps up to an hour early. Write ignores both.
	Data    Range
	Arrival time.Time
}

// Row is new data for one series.
type Row struct {
	Series  Series
	Arrival time.Time // of the newest record that went into it
	Totals  []Total
	Samples []Sample
}

// Total is all that has been merged into one window of one series.
type Total struct {
	Start time.Time
	Width time.Duration
	// Lineage and Offset name the last queue record that is included, so that a replay adds nothing twice.
	Lineage uint64
	Offset  int64
	// Revision rises with each change to the window.
	Revision int64
	Rollup   rollup.Encoded
}

// Sample is one value of a gauge or a cumulative series.
type Sample struct {
	Time      int64 // Unix milliseconds
	Value     float64
	Histogram *histogram.FloatHistogram // set instead of Value for a NativeHistogram
}
