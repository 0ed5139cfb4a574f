package web

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/vagus/vagus/collector/feedback"
	"github.com/vagus/vagus/sdk/breaker"
)

// guardPages are the pages about guards, the controller and policy.
type guardPages struct {
	*Pages
	feedback *feedback.Service
}

// RegisterGuards adds the pages that show and steer guards.
func (p *Pages) RegisterGuards(mux *http.ServeMux, service *feedback.Service) {
	g := guardPages{p, service}
	mux.Handle("GET /guards", p.handler(g.guards))
	mux.Handle("GET /policy", p.handler(g.policy))
	mux.Handle("POST /policy", p.handler(g.changePolicy))
	if p.Demo {
		mux.Handle("GET /demo", p.handler(g.demo))
	}
}

type guardsContent struct {
	feedback.Status
	// Limits has a chart for each lease of the controller, and for each limiter.
	Limits   []chart
	Refusals []chart
	Breakers []breakerRow
	timeline
}

// breakerRow is the worst state of one dependency's breakers among a service's instances.
type breakerRow struct {
	Service, Dependency string
	Now                 breakerStep
	Steps               []breakerStep
	troubled            int // how many of the steps were not closed
}

type breakerStep struct {
	State, Health string
	Time          time.Time
}

func (g guardPages) guards(current *page) error {
	const mostCharts = 24
	content := &guardsContent{Status: g.feedback.Status(current.tenant)}
	current.Template, current.Section, current.Title, current.Content = "guards", "guards", "Guards", content
	if err := g.setPeriod(current); err != nil || current.Period.Empty() {
		return err
	}
	p := g.newPlotter(current)
	content.timeline = p.timeline
	// Instances report every 10 s. A plain selector would carry a dead one's last word on for five minutes.
	window := fmt.Sprintf("%ds", int(max(p.step, 25*time.Second).Seconds()))
	gauge := func(by, selector string) string {
		return fmt.Sprintf("sum by (%s) (last_over_time(%s[%s]))", by, selector, window)
	}

	const lease = "target_service, route, dependency"
	demands := p.plot(current.tenant, gauge(lease, "vagus_feedback_demand_per_second"))
	for _, limit := range p.plot(current.tenant, gauge(lease, "vagus_feedback_limit_per_second")) {
		title := strings.TrimSuffix(limit.Get("target_service")+" "+limit.Get("route")+" → "+limit.Get("dependency"), " → ")
		content.Limits = append(content.Limits, limitChart(p, title, "%s / s granted", limit, lineOf(demands, limit, "demand", "accent", true)))
	}
	for _, side := range []struct{ prefix, by string }{{"vagus_server", "service"}, {"vagus_client", "service, dependency"}} {
		inFlight := p.plot(current.tenant, gauge(side.by, side.prefix+"_in_flight"))
		for _, limit := range p.plot(current.tenant, gauge(side.by, side.prefix+"_limit")+" > 0") {
			title := strings.TrimSuffix(limit.Get("service")+" → "+limit.Get("dependency"), " → ")
			content.Limits = append(content.Limits, limitChart(p, title, "%s at a time", limit, lineOf(inFlight, limit, "in flight", "accent", true)))
		}
		refusals := func(enforced bool) []series {
			return p.plot(current.tenant, fmt.Sprintf(`sum by (%s) (rate(%s_refusals_total{enforced="%t"}[%s]))`, side.by, side.prefix, enforced, window))
		}
		content.addRefusals(refusals(true), "refused", "bad")
		content.addRefusals(refusals(false), "would refuse", "warn")
	}
	slices.SortStableFunc(content.Limits, func(a, b chart) int { return cmp.Compare(leastShare(a), leastShare(b)) })
	content.Limits = content.Limits[:min(len(content.Limits), mostCharts)]
	content.Refusals = content.Refusals[:min(len(content.Refusals), mostCharts)]

	// The numbers of the states do not rise with their gravity, so an open breaker is given a higher one.
	state := fmt.Sprintf("last_over_time(vagus_breaker_state[%s])", window)
	for _, s := range p.plot(current.tenant, fmt.Sprintf("max by (service, dependency) ((%[1]s == %[2]d) + %[3]d or %[1]s)", state, breaker.Open, openRank-breaker.Open)) {
		content.Breakers = append(content.Breakers, newBreakerRow(s, p.timeline))
	}
	slices.SortStableFunc(content.Breakers, func(a, b breakerRow) int {
		return cmp.Or(cmp.Compare(b.troubled, a.troubled), cmp.Compare(a.Service, b.Service))
	})
	return p.err
}

// leastShare is the lowest that a chart's limit went, as a share of the chart's height. Limits that bit come first.
func leastShare(c chart) float64 {
	least, top := 1.0, highest(c.Lines...)
	for _, value := range c.Lines[len(c.Lines)-1].values {
		if value/top < least {
			least = value / top
		}
	}
	return least
}

func limitChart(p *plotter, title, headline string, limit series, use []line) chart {
	now := "no limit now"
	if !math.IsNaN(limit.last()) {
		now = fmt.Sprintf(headline, number(limit.last()))
	}
	return newChart(title, now, p.timeline, number, append(use, line{Name: "limit", Class: "warn", values: limit.values})...)
}

func (c *guardsContent) addRefusals(all []series, name, class string) {
	for _, s := range all {
		if l := (line{Name: name, Class: class, Filled: true, values: s.values}); highest(l) > 0 {
			title := strings.TrimSuffix(s.Get("service")+" → "+s.Get("dependency"), " → ")
			c.Refusals = append(c.Refusals, newChart(title, fmt.Sprintf("%s up to %s / s", name, number(highest(l))), c.timeline, number, l))
		}
	}
}

const openRank = 9

func newBreakerRow(s series, when timeline) breakerRow {
	row := breakerRow{Service: s.Get("service"), Dependency: s.Get("dependency")}
	for i, value := range s.values {
		step := breakerStep{"silent", "", when.at(i + 1)}
		switch value {
		case openRank:
			step.State, step.Health = "open", "bad"
		case float64(breaker.HalfOpen):
			step.State, step.Health = "half-open", "warn"
		case float64(breaker.Closed):
			step.State, step.Health = "closed", "good"
		}
		if value > float64(breaker.Closed) {
			row.troubled++
		}
		row.Steps, row.Now = append(row.Steps, step), step
	}
	return row
}

// Quiet reports that no guard has been heard of.
func (c *guardsContent) Quiet() bool { return len(c.Instances)+len(c.Limits)+len(c.Breakers) == 0 }

// Ended is the past decisions, the latest first.
func (c *guardsContent) Ended() []feedback.Decision {
	past := slices.SortedStableFunc(slices.Values(c.Past), func(a, b feedback.Decision) int { return b.Since.Compare(a.Since) })
	return past[:min(len(past), 5)]
}
