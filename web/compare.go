package web

import (
	"math"
	"net/http"
	"slices"

	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/query/traces"
)

type compareContent struct {
	IDs    [2]string
	Traces []traces.Summary
	Rows   []*comparedRow
	More   int
}

// comparedRow is the spans that each trace has at one path of operations.
type comparedRow struct {
	traces.Operation
	Depth         int32
	Spans, Errors [2]int
	Ms            [2]float64
	// Bar is the change as a percentage of the largest, halved: it runs from the middle.
	Bar      float64
	children []*comparedRow
}

// Indent is in pixels.
func (r *comparedRow) Indent() int32 { return 14 * min(r.Depth, 16) }

// Change is how much longer the second trace spent here.
func (r *comparedRow) Change() float64 { return r.Ms[1] - r.Ms[0] }

// Size is the Change without its sign.
func (r *comparedRow) Size() float64 { return math.Abs(r.Change()) }

// BarStart is where the bar's left end is, as a percentage.
func (r *comparedRow) BarStart() float64 {
	if r.Change() < 0 {
		return 50 - r.Bar
	}
	return 50
}

func (p *Pages) compare(current *page) error {
	const mostRows = 1000
	content := &compareContent{}
	current.Template, current.Section, current.Title, current.Content = "compare", "search", "Compare traces", content
	ids := slices.DeleteFunc(current.request.URL.Query()["id"], func(id string) bool { return id == "" })
	if copy(content.IDs[:], ids); len(ids) < 2 {
		return nil
	}
	if len(ids) > 2 {
		return httpapi.Errorf(http.StatusBadRequest, "choose two traces to compare, not %d", len(ids))
	}
	var trees [2]*traces.Tree
	for i, id := range ids {
		var err error
		if trees[i], err = p.Traces.Lookup(current.request.Context(), current.tenant, id); err != nil {
			return err
		}
		content.Traces = append(content.Traces, trees[i].Summary())
	}
	rows, largest := mergeTrees(trees), 1e-9
	for _, row := range rows {
		largest = max(largest, row.Size())
	}
	for _, row := range rows {
		row.Bar = 50 * row.Size() / largest
	}
	content.Rows, content.More = rows[:min(len(rows), mostRows)], max(len(rows)-mostRows, 0)
	return nil
}

// mergeTrees returns rows in depth-first order.
func mergeTrees(trees [2]*traces.Tree) (rows []*comparedRow) {
	type path struct {
		parent *comparedRow
		traces.Operation
	}
	top, known := &comparedRow{}, map[path]*comparedRow{}
	for side, tree := range trees {
		rowOf := make([]*comparedRow, len(tree.Nodes))
		for i := range tree.Nodes {
			node := &tree.Nodes[i]
			at := path{top, node.Operation()}
			if node.Parent != traces.None {
				at.parent = rowOf[node.Parent]
			}
			if known[at] == nil {
				known[at] = &comparedRow{Operation: at.Operation, Depth: node.Depth}
				at.parent.children = append(at.parent.children, known[at])
			}
			row := known[at]
			rowOf[i], row.Spans[side], row.Ms[side] = row, row.Spans[side]+1, row.Ms[side]+traces.Milliseconds(node.Length)
			row.Errors[side] += flagIf(node.Failed(), 1)
		}
	}
	for pending := []*comparedRow{top}; len(pending) > 0; {
		row := pending[len(pending)-1]
		slices.Reverse(row.children)
		pending, rows = append(pending[:len(pending)-1], row.children...), append(rows, row)
	}
	return rows[1:]
}
