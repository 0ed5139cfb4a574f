package metrics

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql"
	"github.com/prometheus/prometheus/storage"
	"github.com/prometheus/prometheus/tsdb/chunkenc"
	"github.com/prometheus/prometheus/util/annotations"

	"github.com/vagus/vagus/internal/store"
)

// view is how PromQL sees a stored series.
type view int

const (
	viewSamples view = iota
	viewCount
	viewSum
	viewHistogram
	views
)

// shown returns the stored series that pass the matchers under the name that a view gives them.
func shown(ctx context.Context, metrics store.Metrics, tenant string, within store.Range, matchers []*labels.Matcher) (found [views][]store.Series, err error) {
	var others []*labels.Matcher
	wantsCount, wantsOnlyCount := true, false
	for _, m := range matchers {
		if m.Name != model.MetricNameLabel {
			others = append(others, m)
			continue
		}
		wantsCount = wantsCount && m.Matches(store.SpanCount)
		wantsOnlyCount = wantsOnlyCount || m.Type == labels.MatchEqual && m.Value == store.SpanCount
	}
	if wantsCount {
		others = append(others, labels.MustNewMatcher(labels.MatchEqual, model.MetricNameLabel, store.SpanDuration))
		if found[viewCount], err = metrics.Series(ctx, tenant, within, others...); err != nil || wantsOnlyCount {
			return found, err
		}
	}
	series, err := metrics.Series(ctx, tenant, within, matchers...)
	for _, s := range series {
		v := viewHistogram
		if !s.Kind.HasTotals() {
			v = viewSamples
		} else if s.Kind == store.DeltaCounter {
			v = viewSum
		}
		found[v] = append(found[v], s)
	}
	return found, err
}

func (v view) labelsOf(series store.Series) labels.Labels {
	if v != viewCount {
		return series.Labels
	}
	return labels.NewBuilder(series.Labels).Set(model.MetricNameLabel, store.SpanCount).Labels()
}

// Series lists the series that PromQL can select in a range, under the names that it knows them by.
func (r *Reader) Series(ctx context.Context, tenant string, within store.Range, matchers []*labels.Matcher) (all []store.Series, err error) {
	found, err := shown(ctx, r.store, tenant, within, matchers)
	for v := range views {
		for _, s := range found[v] {
			switch s.Labels = v.labelsOf(s); {
			case v == viewCount:
				s.Kind, s.Help = store.Counter, "Every span, counted before sampling."
			case s.Kind == store.SpanRollups:
				s.Unit, s.Help = "seconds", "The duration of every span, measured before sampling."
			}
			all = append(all, s)
		}
	}
	return all, err
}

// querier implements storage.Querier for one query.
type querier struct {
	storage.LabelQuerier // the engine does not call it
	store                store.Metrics
	tenant               string
	selectors            map[*labels.Matcher]selector
}

func (q *querier) Close() error { return nil }

// pointsPerLoad bounds the samples that are made at one time, as each histogram takes kilobytes.
func (v view) pointsPerLoad() int {
	if v == viewHistogram {
		return 4000
	}
	return 100_000
}

func (q *querier) Select(ctx context.Context, _ bool, hints *storage.SelectHints, matchers ...*labels.Matcher) storage.SeriesSet {
	place := q.selectors[matchers[0]]
	when, err := place.schedule(hints)
	if err != nil {
		return storage.ErrSeriesSet(err)
	}
	counters := planCounters(when)
	within := counters.within()
	within.End = within.End.Add(time.Millisecond) // a sample at the very end counts
	found, err := shown(ctx, q.store, q.tenant, within, matchers)
	if err != nil {
		return storage.ErrSeriesSet(promql.ErrStorage{Err: err})
	}
	recent := store.Range{Start: time.UnixMilli(hints.Start)}
	found[viewSamples] = slices.DeleteFunc(found[viewSamples], func(s store.Series) bool { return !recent.Overlaps(s.Data.Start, s.Data.End) })

	set := &seriesSet{}
	ranges, expected := sampleRanges(when)
	set.add(groupSeries(found[viewSamples], viewSamples.labelsOf), viewSamples.pointsPerLoad()/expected, func(groups []seriesGroup) ([]promql.Series, error) {
		return q.loadSamples(ctx, groups, ranges)
	})
	for v := viewCount; v < views; v++ {
		groups := groupSeries(found[v], func(s store.Series) labels.Labels {
			if v == viewSum { // its deltas may be negative, and then its rate is not linear
				return s.Labels
			}
			return place.summed(v.labelsOf(s))
		})
		set.add(groups, v.pointsPerLoad()/len(counters.points), func(groups []seriesGroup) ([]promql.Series, error) {
			return counters.load(ctx, q, v, groups)
		})
	}
	return set
}

// sampleRanges returns the stretches that the query will look at, and guesses how many samples a series has in them.
func sampleRanges(when schedule) (ranges store.Ranges, expected int) {
	for _, t := range when.times {
		ranges = ranges.Extend(time.UnixMilli(t-when.reach+1), time.UnixMilli(t+1))
	}
	for _, r := range ranges {
		expected += int(r.End.Sub(r.Start)/(15*time.Second)) + 1
	}
	return ranges, expected
}

func (q *querier) loadSamples(ctx context.Context, groups []seriesGroup, ranges store.Ranges) ([]promql.Series, error) {
	names := make([]labels.Labels, len(groups))
	for i, group := range groups {
		names[i] = group.labels
	}
	loaded, count := make([]promql.Series, len(groups)), 0
	return loaded, q.store.Samples(ctx, q.tenant, names, ranges, func(i int, sample store.Sample) error {
		if sample.Histogram == nil {
			loaded[i].Floats = append(loaded[i].Floats, promql.FPoint{T: sample.Time, F: sample.Value})
		} else {
			loaded[i].Histograms = append(loaded[i].Histograms, promql.HPoint{T: sample.Time, H: sample.Histogram})
			count += sample.Histogram.Size() / 16
		}
		if count++; count > maxSamples {
			return promql.ErrTooManySamples("reading")
		}
		return nil
	})
}

// seriesSet implements storage.SeriesSet. The engine reads series in order, so the
// set loads them a batch at a time, when the first of a batch is read.
type seriesSet struct {
	series  []storage.Series
	current storage.Series

	loadedBatch *seriesGroup // its first group
	loaded      []promql.Series
	err         error
}

func (s *seriesSet) add(groups []seriesGroup, perBatch int, load func([]seriesGroup) ([]promql.Series, error)) {
	for batch := range slices.Chunk(groups, max(perBatch, 1)) {
		for i, group := range batch {
			s.series = append(s.series, &storage.SeriesEntry{Lset: group.labels, SampleIteratorFn: func(chunkenc.Iterator) chunkenc.Iterator {
				if s.loadedBatch != &batch[0] {
					s.loadedBatch, s.loaded = &batch[0], nil
					s.loaded, s.err = load(batch)
				}
				if s.err != nil {
					return failedIterator{chunkenc.NewNopIterator(), promql.ErrStorage{Err: s.err}}
				}
				return promql.NewStorageSeries(s.loaded[i]).Iterator(nil)
			}})
		}
	}
}

func (s *seriesSet) Next() bool {
	if len(s.series) == 0 {
		return false
	}
	s.current, s.series = s.series[0], s.series[1:]
	return true
}

func (s *seriesSet) At() storage.Series                { return s.current }
func (s *seriesSet) Err() error                        { return nil }
func (s *seriesSet) Warnings() annotations.Annotations { return nil }

type failedIterator struct {
	chunkenc.Iterator
	err error
}

func (f failedIterator) Err() error { return f.err }
