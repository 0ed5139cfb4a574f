package traces_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/traces"
)

type span = querytest.Span

func assemble(spans ...span) *traces.Tree {
	return traces.Assemble(&store.Trace{Spans: querytest.Spans(spans...)}, querytest.Epoch())
}

// outline writes each span's name after a dot for each level.
func outline(tree *traces.Tree) string {
	var rows []string
	for _, node := range tree.Nodes {
		rows = append(rows, strings.Repeat(".", int(node.Depth))+string(node.Name))
	}
	return strings.Join(rows, " ")
}

func TestOddTracesShowEverySpan(t *testing.T) {
	root := span{ID: 1, Name: "root", End: 100}
	for name, c := range map[string]struct {
		spans   []span
		outline string
		flaws   traces.Flaws
	}{
		"children by start": {[]span{{ID: 3, Parent: 1, Name: "b", Start: 5, End: 6}, {ID: 4, Parent: 2, Name: "c", Start: 2, End: 3}, root, {ID: 2, Parent: 1, Name: "a", Start: 1, End: 4}}, "root .a ..c .b", 0},
		"copies":            {[]span{root, root, {ID: 2, Parent: 1, Name: "a", End: 1}, root}, "root .a", 0},
		"one id twice":      {[]span{root, {ID: 2, Parent: 1, Name: "a", End: 1}, {ID: 2, Parent: 1, Name: "b", End: 1}, {ID: 2, Parent: 1, Name: "b", End: 1}}, "root .a .b", traces.SharedID},
		"a shared parent id": {
			[]span{root, {ID: 2, Parent: 1, Name: "client", End: 9}, {ID: 2, Parent: 1, Service: "db", Name: "server", Start: 1, End: 8}, {ID: 3, Parent: 2, Service: "db", Name: "read", Start: 2, End: 3}},
			"root .client .server ..read", traces.SharedID,
		},
		"no root":          {[]span{{ID: 2, Parent: 9, Name: "a", End: 1}, {ID: 3, Parent: 2, Name: "b", End: 1}}, "a .b", traces.MissingParent},
		"an early orphan":  {[]span{{ID: 2, Parent: 9, Name: "orphan", Start: -5, End: 1}, root}, "root orphan", traces.MissingParent},
		"two roots":        {[]span{{ID: 2, Name: "other", Start: 1, End: 2}, root}, "root other", 0},
		"a cycle":          {[]span{{ID: 3, Parent: 2, Name: "b", Start: 1, End: 2}, {ID: 2, Parent: 3, Name: "a", End: 3}, {ID: 4, Parent: 3, Name: "c", Start: 1, End: 2}}, "a .b ..c", traces.Cycle},
		"its own parent":   {[]span{{ID: 2, Parent: 2, Name: "a", End: 1}}, "a", traces.Cycle},
		"a link":           {[]span{root, {ID: 2, Name: "a", Start: 1, End: 2, Links: []otlp.Link{{TraceID: querytest.TraceID(1), SpanID: 1}}}}, "root a", 0},
		"end before start": {[]span{root, {ID: 2, Parent: 1, Name: "a", Start: 5, End: 1}}, "root .a", traces.Untimed},
		"before parent":    {[]span{root, {ID: 2, Parent: 1, Name: "a", Start: -5, End: 1}}, "root .a", traces.BeforeParent},
		"from the future":  {[]span{{ID: 1, Name: "a", Start: 1e6, End: 2e6}}, "a", traces.Future},
	} {
		tree := assemble(c.spans...)
		if got := outline(tree); got != c.outline || tree.Flaws != c.flaws {
			t.Errorf("%s: got %q with %q", name, got, tree.Warnings())
		}
		if tree.Partial() != (c.flaws == traces.MissingParent) || len(tree.Warnings()) != len(c.flaws.Warnings()) {
			t.Errorf("%s: partial is %v, with warnings %q", name, tree.Partial(), tree.Warnings())
		}
	}
}

func TestASpanWithoutAStartDoesNotStretchTheTrace(t *testing.T) {
	spans := querytest.Spans(span{ID: 1, End: 100}, span{ID: 2, Parent: 1, Start: 10, End: 20}, span{ID: 3, Parent: 2})
	spans[2].Start, spans[2].End = 0, 5000
	tree := traces.Assemble(&store.Trace{Spans: spans}, time.Now())
	if last := tree.Nodes[2]; tree.Duration != 100*time.Millisecond || last.Offset != 10*time.Millisecond || last.Flaws != traces.Untimed {
		t.Errorf("the trace takes %s, and the span is %+v", tree.Duration, last)
	}
}

func TestRandomParentsAlwaysGiveATree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		spans := make([]span, 1+random.IntN(20))
		for i := range spans {
			start := float64(random.IntN(50))
			spans[i] = span{ID: otlp.SpanID(1 + random.IntN(15)), Parent: otlp.SpanID(random.IntN(17)), Name: fmt.Sprint(i), Start: start, End: start + float64(random.IntN(50))}
		}
		tree := assemble(spans...)
		if len(tree.Nodes) != len(spans) {
			t.Fatalf("%d spans gave %s", len(spans), outline(tree))
		}
		for i, node := range tree.Nodes {
			if node.Parent != traces.None && (tree.Nodes[node.Parent].ID != node.ParentID || !slices.Contains(slices.Collect(tree.Children(node.Parent)), int32(i))) {
				t.Fatalf("%s is misplaced in %s", node.Name, outline(tree))
			}
		}
		var total time.Duration
		for _, step := range tree.CriticalPath(0) {
			total += step.Self
		}
		if total != tree.Nodes[0].Length {
			t.Fatalf("the critical path of %+v takes %s", spans, total)
		}
	}
}

func TestTheLargestTracesStayLinear(t *testing.T) {
	for name, ids := range map[string]func(i otlp.SpanID) (id, parent otlp.SpanID){
		"one long cycle": func(i otlp.SpanID) (otlp.SpanID, otlp.SpanID) { return i + 1, (i+1)%store.MaxTraceSpans + 1 },
		"one id":         func(otlp.SpanID) (otlp.SpanID, otlp.SpanID) { return 1, 1 },
	} {
		spans := slices.Repeat(querytest.Spans(span{End: 1000}), store.MaxTraceSpans)
		for i := range spans {
			spans[i].ID, spans[i].ParentID = ids(otlp.SpanID(i))
			spans[i].Start += uint64(i)
		}
		tree := traces.Assemble(&store.Trace{Spans: spans, Truncated: true}, time.Now())
		if len(tree.Nodes) != len(spans) || len(tree.CriticalOperations()) != 1 || !tree.Partial() || !strings.Contains(tree.Warnings()[0], "cut off") {
			t.Errorf("%s: %d nodes, with %q", name, len(tree.Nodes), tree.Warnings())
		}
	}
}

func TestWeightAndWholeness(t *testing.T) {
	spans := querytest.Spans(span{ID: 1, End: 1})
	spans[0].TraceState = []byte("ot=th:c")
	began := querytest.Epoch().Unix()
	for _, c := range []struct {
		verdict sampling.Verdict
		weight  float64
		partial bool
	}{
		{sampling.Verdict{Reason: sampling.Error}, 4, false},
		{sampling.Verdict{Reason: sampling.Ordinary, Threshold: sampling.ThresholdFor(0.125), WholeSince: began}, 8, false},
		{sampling.Verdict{Reason: sampling.Error, WholeSince: began + 1}, 4, true},
	} {
		if tree := traces.Assemble(&store.Trace{Spans: spans, Verdict: c.verdict}, time.Now()); tree.Weight != c.weight || tree.Partial() != c.partial {
			t.Errorf("%+v gives weight %v, partial %v", c.verdict, tree.Weight, tree.Partial())
		}
	}
}

func TestCriticalPath(t *testing.T) {
	root := span{ID: 1, Name: "root", End: 100, Kind: otlp.KindClient}
	for name, c := range map[string]struct {
		spans []span
		want  string
	}{
		"in series":   {[]span{root, {ID: 2, Parent: 1, Name: "a", Start: 10, End: 30}, {ID: 3, Parent: 1, Name: "a", Start: 30, End: 80}}, "a=70 root=30"},
		"in parallel": {[]span{root, {ID: 2, Parent: 1, Name: "a", Start: 10, End: 30}, {ID: 3, Parent: 1, Name: "b", Start: 10, End: 80}}, "b=70 root=30"},
		"brief calls in parallel": {
			[]span{root, {ID: 2, Parent: 1, Name: "a", Start: 10, End: 10.5}, {ID: 3, Parent: 1, Name: "b", Start: 10, End: 11}}, "root=99 b=1",
		},
		"a child that outlives": {[]span{root, {ID: 2, Parent: 1, Name: "a", Start: 60, End: 500}, {ID: 3, Parent: 1, Name: "late", Start: 200, End: 300}}, "root=60 a=40"},
		"a clock behind": {
			[]span{root, {ID: 2, Parent: 1, Service: "far", Name: "a", Start: -1000, End: -920}, {ID: 3, Parent: 2, Service: "far", Name: "b", Start: -990, End: -940}}, "b=50 a=30 root=20",
		},
		"a clock ahead": {[]span{root, {ID: 2, Parent: 1, Service: "far", Name: "a", Kind: otlp.KindServer, Start: 1000, End: 1080}}, "a=80 root=20"},
		"a queue": {
			[]span{{ID: 1, Name: "send", Kind: otlp.KindProducer, End: 10}, {ID: 2, Parent: 1, Name: "receive", Kind: otlp.KindConsumer, Start: 5, End: 50}}, "send=10",
		},
	} {
		var got []string
		for _, operation := range assemble(c.spans...).CriticalOperations() {
			got = append(got, fmt.Sprintf("%s=%v", operation.Operation, operation.SelfMs))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}
