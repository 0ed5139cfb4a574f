package web

import (
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/traces"
)

type traceContent struct {
	traces.View
	Critical []criticalRow
	Spans    spanColumns
}

type criticalRow struct {
	traces.OperationTime
	Share float64
}

// Percent is the width of the row's bar.
func (r criticalRow) Percent() float64 { return 100 * r.Share }

// spanColumns is a trace as static/spans.js reads it. Columns keep 50,000 spans small and quick to parse.
type spanColumns struct {
	TraceID  string   `json:"traceId"`
	Duration float64  `json:"duration"` // microseconds, like all its times
	Services []string `json:"services"`
	Names    []string `json:"names"`

	ID      []string          `json:"id"`
	Service []int             `json:"service"`
	Name    []int             `json:"name"`
	Depth   []int32           `json:"depth"`
	Offset  []float64         `json:"offset"`
	Length  []float64         `json:"length"`
	Flags   []int             `json:"flags"`
	Events  map[int][]float64 `json:"events"` // their offsets in the trace, by span
}

// The bits of spanColumns.Flags.
const (
	flagFailed = 1 << iota
	flagCritical
	flagWarned
	flagLinked
)

func (p *Pages) trace(current *page) error {
	current.Template, current.Section = "trace", "search"
	tree, err := p.Traces.Lookup(current.request.Context(), current.tenant, current.parameter("id"))
	if err != nil {
		return err
	}
	const mostCritical = 200
	content := &traceContent{View: tree.Heading(), Spans: newSpanColumns(tree)}
	operations := tree.CriticalOperations()
	for _, operation := range operations[:min(len(operations), mostCritical)] {
		content.Critical = append(content.Critical, criticalRow{operation, min(operation.SelfMs/max(traces.Milliseconds(tree.Nodes[0].Length), 1e-6), 1)})
	}
	current.Title, current.Content = content.RootService+" "+content.RootOperation, content
	return nil
}

func newSpanColumns(tree *traces.Tree) spanColumns {
	const mostEventsMarked = 20
	micro := func(d time.Duration) float64 { return float64(d/10) / 100 }
	c := spanColumns{TraceID: tree.ID.String(), Duration: micro(tree.Duration), Events: map[int][]float64{}}
	services, names := map[string]int{}, map[string]int{}
	for i := range tree.Nodes {
		node := &tree.Nodes[i]
		c.ID, c.Depth = append(c.ID, node.ID.String()), append(c.Depth, node.Depth)
		c.Service, c.Name = append(c.Service, intern(&c.Services, services, node.Service())), append(c.Name, intern(&c.Names, names, string(node.Name)))
		c.Offset, c.Length = append(c.Offset, micro(node.Offset)), append(c.Length, micro(node.Length))
		c.Flags = append(c.Flags, flagIf(node.Failed(), flagFailed)|flagIf(node.Flaws != 0, flagWarned)|flagIf(len(node.Links) > 0, flagLinked))
		for _, event := range node.Events[:min(len(node.Events), mostEventsMarked)] {
			c.Events[i] = append(c.Events[i], micro(time.Duration(otlp.ParseEvent(event).Time-tree.Start)))
		}
	}
	for _, step := range tree.CriticalPath(0) {
		c.Flags[step.Node] |= flagCritical
	}
	return c
}

func flagIf(set bool, flag int) int {
	if set {
		return flag
	}
	return 0
}

func intern(list *[]string, places map[string]int, text string) int {
	place, known := places[text]
	if !known {
		place, places[text], *list = len(*list), len(*list), append(*list, text)
	}
	return place
}
