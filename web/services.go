package web

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/traceql"
	"github.com/vagus/vagus/query/why"
)

type servicesContent struct {
	Rows               []signalRow
	OTLPHTTP, OTLPGRPC string
}

func equal(label, value string) *labels.Matcher {
	return labels.MustNewMatcher(labels.MatchEqual, label, value)
}

func (p *Pages) services(current *page) error {
	current.Template, current.Section, current.Title = "services", "services", "Services"
	if err := p.setPeriod(current); err != nil {
		return err
	}
	r, content := current.Period, &servicesContent{OTLPHTTP: p.OTLPHTTP, OTLPGRPC: p.OTLPGRPC}
	current.Content = content
	all, err := p.Metrics.Services(current.request.Context(), current.tenant, r.Shown)
	if err != nil || len(all) == 0 {
		return err
	}
	query := r.steps(40)
	query.Matchers, query.CountsOnly = []*labels.Matcher{equal(store.LabelEntry, "true")}, true
	trends, err := p.histories(current, query, store.LabelService)
	for _, signals := range all {
		content.Rows = append(content.Rows, newSignalRow(signals, signals.Service, r.Link("service", "name", signals.Service), r, trends[signals.Service]))
	}
	return err
}

type serviceContent struct {
	Name, Operation string
	Charts          []chart
	Heat            heatMap
	Requests, Calls []signalRow
	// More counts the operations that the tables leave out.
	More int
	// Selector is TraceQL for the spans that the page is about.
	Selector string
}

// Search is the TraceQL for the page's spans that also meet a condition.
func (c *serviceContent) Search(condition string) string {
	if condition == "" {
		return "{ " + c.Selector + " }"
	}
	return "{ " + c.Selector + " && " + condition + " }"
}

func (p *Pages) service(current *page) error {
	content := &serviceContent{Name: current.parameter("name"), Operation: current.parameter("operation")}
	current.Template, current.Section, current.Title, current.Content = "service", "services", content.Name, content
	if content.Name == "" {
		return httpapi.Errorf(http.StatusBadRequest, "the address needs a service, as in service?name=checkout")
	}
	if err := p.setPeriod(current); err != nil {
		return err
	}
	query := current.Period.steps(60)
	query.Matchers = []*labels.Matcher{equal(store.LabelService, content.Name), equal(store.LabelEntry, "true")}
	content.Selector = "resource.service.name = " + traceql.Quote(content.Name)
	counted := `(kind = server || kind = consumer || span:parentID = "0")`
	if content.Operation != "" {
		query.Matchers[1], counted = equal(store.LabelOperation, content.Operation), ""
		content.Selector += " && name = " + traceql.Quote(content.Operation)
	}
	histories, err := p.histories(current, query, store.LabelService)
	if err != nil {
		return err
	}
	if h := histories[content.Name]; h != nil {
		content.Charts = h.charts(current.Period.seconds())
		content.Heat = newHeatMap(h, func(durations string) string {
			if counted != "" {
				durations = fmt.Sprintf("%s && %s", durations, counted)
			}
			return content.Search(durations)
		})
	}
	return p.addOperations(current, content)
}

// addOperations lists the busiest operations: those that take requests, and then the rest.
func (p *Pages) addOperations(current *page, content *serviceContent) error {
	const most = 100
	r := current.Period
	for entry, rows := range map[string]*[]signalRow{"true": &content.Requests, "false": &content.Calls} {
		query := r.steps(40)
		query.Matchers, query.CountsOnly = []*labels.Matcher{equal(store.LabelService, content.Name), equal(store.LabelEntry, entry)}, true
		all, err := p.Metrics.Operations(current.request.Context(), current.tenant, r.Shown, query.Matchers...)
		if err != nil {
			return err
		}
		trends, err := p.histories(current, query, store.LabelOperation)
		if err != nil {
			return err
		}
		for _, signals := range all {
			name := *signals.Operation
			*rows = append(*rows, newSignalRow(signals, cmp.Or(name, "(no name)"), r.Link("service", "name", content.Name, "operation", name), r, trends[name]))
		}
		slices.SortStableFunc(*rows, func(a, b signalRow) int { return cmp.Compare(b.Requests, a.Requests) })
		content.More, *rows = content.More+max(len(*rows)-most, 0), (*rows)[:min(len(*rows), most)]
	}
	return nil
}

// why is a page of its own, which the service's page loads into itself: it takes longer than the rest.
func (p *Pages) why(current *page) error {
	question := why.Question{Tenant: current.tenant, Service: current.parameter("name"), Operation: current.parameter("operation")}
	current.Template, current.Section, current.Title = "why", "services", "Why: "+question.Service
	if err := p.setPeriod(current); err != nil {
		return err
	}
	question.Range = current.Period.Asked
	answer, err := why.Explain(current.request.Context(), p.Traces, question)
	current.Content = answer
	return err
}
