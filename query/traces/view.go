package traces

import (
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

// View is a trace ready to be shown.
type View struct {
	Summary
	Reason      string     `json:"reason"`
	KeptBecause string     `json:"kept_because"`
	Weight      float64    `json:"weight"`
	Truncated   bool       `json:"truncated"`
	Warnings    []string   `json:"warnings"`
	Tree        []SpanView `json:"tree"`
}

// SpanView is a row of a waterfall. Rows are in depth-first order.
type SpanView struct {
	SpanID        string   `json:"span_id"`
	Depth         int32    `json:"depth"`
	Service       string   `json:"service"`
	Operation     string   `json:"operation"`
	Kind          string   `json:"kind"`
	OffsetMs      float64  `json:"offset_ms"`
	DurationMs    float64  `json:"duration_ms"`
	Error         bool     `json:"error,omitempty"`
	StatusMessage string   `json:"status_message,omitempty"`
	Critical      bool     `json:"critical,omitempty"`
	Warnings      []string `json:"warnings,omitempty"`
	*Details
}

// Details is the rest of a span, with every value as text.
type Details struct {
	Attributes []Pair      `json:"attributes,omitempty"`
	Resource   []Pair      `json:"resource,omitempty"`
	Scope      string      `json:"scope,omitempty"`
	Events     []EventView `json:"events,omitempty"`
	Links      []LinkView  `json:"links,omitempty"`
}

// Pair is an attribute.
type Pair struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// EventView is an event, timed from the start of its span.
type EventView struct {
	Name       string  `json:"name"`
	OffsetMs   float64 `json:"offset_ms"`
	Attributes []Pair  `json:"attributes,omitempty"`
}

// LinkView is a link to another span.
type LinkView struct {
	TraceID    string `json:"trace_id"`
	SpanID     string `json:"span_id"`
	Attributes []Pair `json:"attributes,omitempty"`
}

// Heading is a View without its rows.
func (t *Tree) Heading() View {
	return View{
		Summary: t.Summary(), Reason: t.Verdict.Reason.String(), KeptBecause: t.KeptBecause(), Weight: t.Weight,
		Truncated: t.Truncated, Warnings: append([]string{}, t.Warnings()...), Tree: []SpanView{},
	}
}

// Outline is a View whose rows have no Details.
func (t *Tree) Outline() View {
	view := t.Heading()
	view.Tree = make([]SpanView, len(t.Nodes))
	for i := range t.Nodes {
		view.Tree[i] = t.Nodes[i].View()
	}
	for _, step := range t.CriticalPath(0) {
		view.Tree[step.Node].Critical = true
	}
	return view
}

// View gives the node as a row without Details.
func (n *Node) View() SpanView {
	return SpanView{
		SpanID: n.ID.String(), Depth: n.Depth, Service: n.Service(), Operation: string(n.Name), Kind: n.Kind.String(),
		OffsetMs: Milliseconds(n.Offset), DurationMs: Milliseconds(n.Length),
		Error: n.Failed(), StatusMessage: string(n.StatusMessage), Warnings: n.Flaws.Warnings(),
	}
}

// Details gives what View leaves out.
func (n *Node) Details() *Details {
	details := &Details{Attributes: pairs(n.Attributes), Resource: pairs(n.Scope.Resource.Attributes), Scope: string(n.Scope.Name)}
	if len(n.Scope.Version) > 0 {
		details.Scope += " " + string(n.Scope.Version)
	}
	for _, encoded := range n.Events {
		event := otlp.ParseEvent(encoded)
		details.Events = append(details.Events, EventView{string(event.Name), Milliseconds(time.Duration(event.Time - n.Start)), pairs(event.Attributes)})
	}
	for _, encoded := range n.Links {
		link := otlp.ParseLink(encoded)
		details.Links = append(details.Links, LinkView{link.TraceID.String(), link.SpanID.String(), pairs(link.Attributes)})
	}
	return details
}

func pairs(attributes otlp.Attributes) []Pair {
	all := make([]Pair, len(attributes))
	for i, attribute := range attributes {
		all[i] = Pair{string(attribute.Key), attribute.Value.Text()}
	}
	return all
}
