// Package rollup is the unit of every span metric: a summary of some observations that
// merges with others exactly, so that late data, coarsening and fleet totals are one operation.
package rollup

import "math"

// Rollup summarises weighted observations. The zero value is empty.
type Rollup struct {
	// Count is the weight of all observations. Those without a value, such as spans
	// with no duration, are in none of the other fields.
	Count float64
	// First and Last are the Unix milliseconds of the earliest and latest observation.
	First, Last int64
	Sum         float64
	Min, Max    float64 // meaningless while the Histogram is empty
	Histogram   Histogram
}

// Tally records an observation without a value.
func (r *Rollup) Tally(unixMilli int64, weight float64) {
	r.cover(unixMilli, unixMilli)
	r.Count += weight
}

// Observe records a value that is not negative.
func (r *Rollup) Observe(unixMilli int64, value, weight float64) {
	r.Tally(unixMilli, weight)
	r.bound(value, value)
	r.Sum += value * weight
	r.Histogram.observe(value, weight)
}

// Add merges in another rollup. Histograms of different scales merge at the lower.
func (r *Rollup) Add(other *Rollup) {
	h, o := &r.Histogram, &other.Histogram
	if h.Count == 0 || o.Count == 0 || h.Scale != o.Scale || len(o.Negative.Counts) > 0 || o.ZeroThreshold != 0 {
		if other.Count > 0 {
			_ = r.Merge(other.Append(nil), 1) // just encoded, so whole
		}
		return
	}
	// Span durations all have one scale, and add up bucket by bucket.
	r.cover(other.First, other.Last)
	r.bound(other.Min, other.Max)
	r.Count, r.Sum, h.Count, h.Zero = r.Count+other.Count, r.Sum+other.Sum, h.Count+o.Count, h.Zero+o.Zero
	if n := int32(len(o.Positive.Counts)); n > 0 {
		h.Positive.span(o.Positive.Offset, o.Positive.Offset+n-1)
		into := h.Positive.Counts[o.Positive.Offset-h.Positive.Offset:]
		for i, count := range o.Positive.Counts {
			into[i] += count
		}
	}
}

// cover widens the time span. It must come before Count grows.
func (r *Rollup) cover(first, last int64) {
	if r.Count == 0 {
		r.First, r.Last = first, last
	}
	r.First, r.Last = min(r.First, first), max(r.Last, last)
}

// bound widens the value span. It must come before the Histogram grows.
func (r *Rollup) bound(low, high float64) {
	empty := r.Histogram.Count == 0
	if empty || low < r.Min {
		r.Min = low
	}
	if empty || high > r.Max {
		r.Max = high
	}
}

// Reset empties the rollup and keeps its memory.
func (r *Rollup) Reset() {
	*r = Rollup{Histogram: Histogram{
		Positive: Buckets{Counts: r.Histogram.Positive.Counts[:0]},
		Negative: Buckets{Counts: r.Histogram.Negative.Counts[:0]},
	}}
}

// Mean is the average value, or NaN without values.
func (r *Rollup) Mean() float64 { return r.Sum / r.Histogram.Count }

// Quantile estimates the nearest-rank value at q, from 0 to 1, or is NaN without values.
// At DefaultScale it is within 0.3%.
func (r *Rollup) Quantile(q float64) float64 {
	if r.Histogram.Count == 0 {
		return math.NaN()
	}
	return min(max(r.Histogram.quantile(q), r.Min), r.Max)
}
