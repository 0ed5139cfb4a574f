package metrics

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/promql"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/store"
)

// quietSpell is how long after its last data a series still gives a rate of zero, rather than none.
const quietSpell = 24 * time.Hour

// point is a sample to make: at a time, with the total of all that came before an edge.
type point struct{ at, edge int64 }

// counterPlan presents deltas as counters, with samples just where a query will look.
type counterPlan struct {
	schedule
	points []point // by time
	edges  []int64 // the first is where counting starts
}

func planCounters(s schedule) counterPlan {
	p := counterPlan{schedule: s}
	for _, t := range s.times {
		switch floor := rollup.Floor(t, rollup.Window); {
		case p.differences():
			// These functions extrapolate to the ends of the range. With a sample at each end there is nothing to guess.
			p.points = append(p.points, point{t - s.reach + 1, t - s.reach}, point{t, t})
		case s.isRange && (s.function == "irate" || s.function == "idelta"):
			before := floor - rollup.Window.Milliseconds()
			p.points = append(p.points, point{before, before}, point{floor, floor})
		default:
			p.points = append(p.points, point{t, t})
		}
	}
	if s.isRange && !p.differences() && s.function != "irate" && s.function != "idelta" {
		p.addGrid()
	}
	slices.SortFunc(p.points, func(a, b point) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.edge, b.edge)) })
	p.points = slices.CompactFunc(p.points, func(a, b point) bool { return a.at == b.at })
	if !p.differences() {
		// The counter's own value shows, so it must not depend on the query's range.
		p.edges = []int64{min(0, p.points[0].edge-1)}
	}
	for _, point := range p.points {
		p.edges = append(p.edges, point.edge)
	}
	p.edges = slices.Compact(p.edges)
	return p
}

// differences reports whether only the rise over each range matters.
func (p *counterPlan) differences() bool {
	return p.isRange && (p.function == "rate" || p.function == "increase" || p.function == "delta")
}

// addGrid gives a sample for each window, as a scrape would, or fewer over a long time.
func (p *counterPlan) addGrid() {
	first, last := p.times[0]-p.reach, p.times[len(p.times)-1]
	windows := (last - first) / rollup.Window.Milliseconds()
	width := rollup.Window * time.Duration(windows/rowBudget+1)
	for t := rollup.Floor(first, width) + width.Milliseconds(); t < last; t += width.Milliseconds() {
		p.points = append(p.points, point{t, t})
	}
}

// within is the time in which a series must have data to be part of the result.
func (p *counterPlan) within() store.Range {
	within := store.Range{End: time.UnixMilli(p.times[len(p.times)-1])}
	if p.isRange {
		within.Start = time.UnixMilli(p.times[0] - p.reach).Add(-quietSpell)
	}
	return within
}

// alive returns the points of the evaluations at which a series exists.
func (p *counterPlan) alive(extent store.Range) []point {
	first := sort.Search(len(p.times), func(i int) bool { return p.times[i] > extent.Start.UnixMilli() })
	end := len(p.times)
	if p.isRange {
		end = sort.Search(end, func(i int) bool { return p.times[i]-p.reach > extent.End.Add(quietSpell).UnixMilli() })
	}
	if first >= end {
		return nil
	}
	from := p.times[first] - 1
	if p.isRange {
		from = p.times[first] - p.reach
	}
	after := func(t int64) int { return sort.Search(len(p.points), func(i int) bool { return p.points[i].at > t }) }
	return p.points[after(from):after(p.times[end-1])]
}

// load makes the samples of some groups, all of one view.
func (p *counterPlan) load(ctx context.Context, q *querier, v view, groups []seriesGroup) ([]promql.Series, error) {
	intervals, err := intervalRead{q.store, q.tenant, p.edges, v != viewHistogram}.groups(ctx, groups)
	if err != nil {
		return nil, err
	}
	loaded := make([]promql.Series, len(groups))
	for i, group := range groups {
		loaded[i] = p.accumulate(v, intervals[i], p.alive(group.extent()))
	}
	return loaded, nil
}

func (p *counterPlan) accumulate(v view, intervals []rollup.Rollup, points []point) (series promql.Series) {
	// PromQL computes at the lowest scale that it meets, so the samples that are still empty must not have a lower one.
	total := rollup.Rollup{Histogram: rollup.Histogram{Scale: rollup.DefaultScale}}
	if first := slices.IndexFunc(intervals, func(r rollup.Rollup) bool { return r.Histogram.Count > 0 }); first >= 0 {
		total.Histogram.Scale = intervals[first].Histogram.Scale
	}
	var count, sum float64
	var snapshot *histogram.FloatHistogram
	next := 0
	for _, point := range points {
		for ; next < len(intervals) && p.edges[next+1] <= point.edge; next++ {
			count, sum = count+intervals[next].Count, sum+intervals[next].Sum
			if intervals[next].Histogram.Count > 0 {
				total.Add(&intervals[next])
				snapshot = nil
			}
		}
		switch v {
		case viewCount:
			series.Floats = append(series.Floats, promql.FPoint{T: point.at, F: count})
		case viewSum:
			series.Floats = append(series.Floats, promql.FPoint{T: point.at, F: sum})
		default:
			if snapshot == nil {
				snapshot = total.Histogram.Prometheus(sum)
				snapshot.CounterResetHint = histogram.NotCounterReset
			}
			series.Histograms = append(series.Histograms, promql.HPoint{T: point.at, H: snapshot})
		}
	}
	return series
}
