package web

import (
	"math"
	"time"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/metrics"
)

// history is some requests, step by step.
type history struct {
	timeline
	all    []rollup.Rollup
	errors []float64
	within store.Range
}

// histories reads a query's steps for each value of a label.
func (p *Pages) histories(current *page, query metrics.SpanQuery, label string) (map[string]*history, error) {
	query.By = []string{store.LabelStatus, label}
	groups, err := p.Metrics.Spans(current.request.Context(), current.tenant, query)
	all := map[string]*history{}
	for _, group := range groups {
		name := group.Labels.Get(label)
		if all[name] == nil {
			steps := len(group.Steps)
			all[name] = &history{timeline{query.Start(), query.Step, steps}, make([]rollup.Rollup, steps), make([]float64, steps), query.Range}
		}
		for i := range group.Steps {
			spans := &group.Steps[i]
			if query.CountsOnly {
				all[name].all[i].Count += spans.Count
			} else {
				all[name].all[i].Add(spans)
			}
			if group.Labels.Get(store.LabelStatus) == "error" {
				all[name].errors[i] += spans.Count
			}
		}
	}
	return all, err
}

func (h *history) line(name, class string, filled bool, value func(step int) float64) line {
	l := line{Name: name, Class: class, Filled: filled, values: make([]float64, h.steps)}
	for step := range l.values {
		l.values[step] = value(step)
	}
	return l
}

// perSecond leaves out a step that the data may fill only in part, which would read as a dip:
// one across an edge of the range, or one whose spans are still on their way.
func (h *history) perSecond(count float64, step int) float64 {
	start, end := h.at(step), h.at(step+1)
	if h.steps > 3 && (start.Before(h.within.Start) || end.After(h.within.End) || time.Since(end).Abs() < 5*time.Second) {
		return math.NaN()
	}
	return count / h.step.Seconds()
}

func (h *history) rates() []line {
	lines := []line{h.line("requests", "accent", true, func(i int) float64 { return h.perSecond(h.all[i].Count, i) })}
	if failures := h.line("errors", "bad", true, func(i int) float64 { return h.perSecond(h.errors[i], i) }); highest(failures) > 0 {
		lines = append(lines, failures)
	}
	return lines
}

// charts draws the golden signals.
func (h *history) charts(seconds float64) []chart {
	var total rollup.Rollup
	var errors float64
	for i := range h.all {
		total.Add(&h.all[i])
		errors += h.errors[i]
	}
	quantile := func(name, class string, q float64) line {
		return h.line(name, class, false, func(i int) float64 { return 1000 * h.all[i].Quantile(q) })
	}
	latency := "–"
	if total.Histogram.Count > 0 {
		latency = milliseconds(1000*total.Quantile(0.95)) + " p95"
	}
	return []chart{
		newChart("Requests", number(total.Count/seconds)+" / s", h.timeline, number, h.rates()...),
		newChart("Errors", percent(errors/total.Count), h.timeline, percent, h.line("failed", "bad", true, func(i int) float64 { return h.errors[i] / h.all[i].Count })),
		newChart("Latency", latency, h.timeline, milliseconds, quantile("p50", "calm", 0.5), quantile("p95", "accent", 0.95), quantile("p99", "warn", 0.99)),
	}
}

// signalRow is a service or an operation in a table.
type signalRow struct {
	metrics.Signals
	Name, URL             string
	PerSecond, ErrorShare float64
	Trend                 []line
}

func newSignalRow(signals metrics.Signals, name, url string, r *period, trend *history) signalRow {
	row := signalRow{Signals: signals, Name: name, URL: url, PerSecond: float64(signals.Requests) / r.seconds(), ErrorShare: float64(signals.Errors) / max(float64(signals.Requests), 1)}
	if trend != nil {
		row.Trend = sparkline(trend.rates()...)
	}
	return row
}

// Health is the class that colours a share of errors.
func (r signalRow) Health() string { return health(r.ErrorShare) }

func health(errorShare float64) string {
	switch {
	case errorShare >= 0.05:
		return "bad"
	case errorShare >= 0.01:
		return "warn"
	default:
		return "good"
	}
}
