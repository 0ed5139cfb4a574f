package rollup

import "github.com/prometheus/prometheus/model/histogram"

// Prometheus returns a copy of the histogram in Prometheus's model, with the sum of its values.
func (h *Histogram) Prometheus(sum float64) *histogram.FloatHistogram {
	out := &histogram.FloatHistogram{Schema: h.Scale, Count: h.Count, Sum: sum, ZeroCount: h.Zero, ZeroThreshold: h.ZeroThreshold}
	out.PositiveSpans, out.PositiveBuckets = h.Positive.prometheus()
	out.NegativeSpans, out.NegativeBuckets = h.Negative.prometheus()
	return out
}

// prometheus leaves out the empty buckets. Prometheus numbers a bucket by its upper bound, one higher.
func (b Buckets) prometheus() (spans []histogram.Span, counts []float64) {
	gap := b.Offset + 1
	for _, count := range b.Counts {
		if count == 0 {
			gap++
			continue
		}
		if counts == nil {
			counts = make([]float64, 0, len(b.Counts))
		}
		if gap != 0 || spans == nil {
			spans, gap = append(spans, histogram.Span{Offset: gap}), 0
		}
		spans[len(spans)-1].Length++
		counts = append(counts, count)
	}
	return spans, counts
}

// FromPrometheus is the inverse of Histogram.Prometheus, as a rollup of one moment.
func FromPrometheus(h *histogram.FloatHistogram, unixMilli int64) Rollup {
	r := Rollup{Count: h.Count, First: unixMilli, Last: unixMilli, Sum: h.Sum}
	r.Histogram = Histogram{Scale: h.Schema, Count: h.Count, Zero: h.ZeroCount, ZeroThreshold: h.ZeroThreshold}
	for it := h.PositiveBucketIterator(); it.Next(); {
		r.Histogram.Positive.add(it.At().Index-1, it.At().Count)
	}
	for it := h.NegativeBucketIterator(); it.Next(); {
		r.Histogram.Negative.add(it.At().Index-1, it.At().Count)
	}
	return r
}
