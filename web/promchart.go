package web

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql"

	"github.com/vagus/vagus/query/metrics"
)

// plotter evaluates PromQL at the end of each step of a period. It keeps the first error.
type plotter struct {
	timeline
	ctx    context.Context
	reader *metrics.Reader
	err    error
}

// series has a value for each step, or NaN.
type series struct {
	labels.Labels
	values []float64
}

func (p *Pages) newPlotter(current *page) *plotter {
	steps := current.Period.steps(90)
	// Steps end with the period, so that the last value is the latest.
	end := current.Period.Shown.End
	count := int(end.Sub(steps.Range.Start)/steps.Step) + 1
	return &plotter{timeline: timeline{end.Add(-time.Duration(count) * steps.Step), steps.Step, count}, ctx: current.request.Context(), reader: p.Metrics}
}

// plot returns series in the order of their labels.
func (p *plotter) plot(tenant, query string) (all []series) {
	if p.err != nil {
		return nil
	}
	p.err = p.reader.Evaluate(p.ctx, tenant, metrics.Query{Text: query, Start: p.at(1), End: p.at(p.steps), Step: p.step}, func(result *promql.Result) error {
		matrix, err := result.Matrix()
		for _, one := range matrix {
			next := series{one.Metric.Copy(), slices.Repeat([]float64{math.NaN()}, p.steps)}
			for _, point := range one.Floats {
				next.values[(point.T-p.at(1).UnixMilli())/p.step.Milliseconds()] = point.F
			}
			all = append(all, next)
		}
		return err
	})
	slices.SortFunc(all, func(a, b series) int { return labels.Compare(a.Labels, b.Labels) })
	return all
}

func (s series) last() float64 { return s.values[len(s.values)-1] }

// lineOf draws the series that has the same labels as another, if there is one.
func lineOf(all []series, like series, name, class string, filled bool) []line {
	for _, s := range all {
		if labels.Equal(s.Labels, like.Labels) {
			return []line{{Name: name, Class: class, Filled: filled, values: s.values}}
		}
	}
	return nil
}
