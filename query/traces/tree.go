package traces

import (
	"bytes"
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/store"
)

// Tree is a trace as people read it.
type Tree struct {
	ID otlp.TraceID
	// Nodes are in depth-first order, siblings by start. The first is the trace's root.
	Nodes    []Node
	Start    uint64 // Unix nanoseconds
	Duration time.Duration
	Verdict  sampling.Verdict
	// Weight is how many traces this one stands for, after sampling at the sender and here.
	Weight    float64
	Truncated bool
	Flaws     Flaws // of all nodes
}

// Node is a span in its place.
type Node struct {
	*otlp.Span
	Parent int32 // an index into Nodes, or None
	After  int32 // the index after its last descendant
	Depth  int32
	Flaws  Flaws
	// Offset counts from the trace's start. A span without a start takes its parent's.
	Offset, Length time.Duration
}

// Failed reports whether the span's status is an error.
func (n *Node) Failed() bool { return n.Status == otlp.StatusError }

// Assemble builds the tree of a trace, which must have a span. Now tells which spans are from the future.
func Assemble(trace *store.Trace, now time.Time) *Tree {
	var links Links
	links.Reset(trace.Spans)
	start, end := links.Extent()
	tree := &Tree{ID: trace.ID, Start: start, Duration: time.Duration(min(end-start, math.MaxInt64)), Verdict: trace.Verdict, Truncated: trace.Truncated}
	place := tree.arrange(&links)
	for i, next := range links.namesake {
		if next != None {
			tree.Nodes[place[i]].Flaws |= SharedID
			tree.Nodes[place[next]].Flaws |= SharedID
		}
	}
	for _, i := range links.cut {
		tree.Nodes[place[i]].Flaws |= Cycle
	}
	threshold := trace.Verdict.Threshold
	for i := range tree.Nodes {
		node := &tree.Nodes[i]
		tree.inspect(node, now)
		tree.Flaws |= node.Flaws
		if head, ok := sampling.HeadThreshold(node.Span); ok {
			threshold = max(threshold, head)
		}
	}
	tree.Weight = threshold.Weight()
	return tree
}

// arrange fills Nodes, and returns the place of each linked span among them.
func (t *Tree) arrange(links *Links) []int32 {
	count := len(links.Spans)
	work := make([]int32, 4*count)
	order, firstChild, nextSibling, place := work[:count], work[count:2*count], work[2*count:3*count], work[3*count:]
	for i := range order {
		order[i], firstChild[i] = int32(i), None
	}
	slices.SortFunc(order, func(a, b int32) int { return byRootRank(links.Spans[a], links.Spans[b]) })
	firstRoot := int32(None)
	for _, i := range slices.Backward(order) {
		first := &firstRoot
		if parent := links.Parent[i]; parent != None {
			first = &firstChild[parent]
		}
		nextSibling[i], *first = *first, i
	}

	t.Nodes = make([]Node, 0, count)
	for at := firstRoot; at != None; {
		node := Node{Span: links.Spans[at], Parent: None}
		if parent := links.Parent[at]; parent != None {
			node.Parent, node.Depth = place[parent], t.Nodes[place[parent]].Depth+1
		}
		place[at], t.Nodes = int32(len(t.Nodes)), append(t.Nodes, node)
		next := firstChild[at]
		for ; next == None && at != None; at = links.Parent[at] {
			t.Nodes[place[at]].After, next = int32(len(t.Nodes)), nextSibling[at]
		}
		at = next
	}
	return place
}

// inspect places a node in time and notes its flaws. Its parent has been inspected.
func (t *Tree) inspect(node *Node, now time.Time) {
	switch {
	case t.Start == 0 && startsAtEpoch(node.Span):
		node.Length = time.Duration(node.End)
	case node.Start == 0:
		node.Flaws |= Untimed
		if node.Parent != None {
			node.Offset = t.Nodes[node.Parent].Offset
		}
	default:
		node.Offset, node.Length = time.Duration(min(node.Start-t.Start, math.MaxInt64)), node.Duration()
		if !node.Timed() {
			node.Flaws |= Untimed
		}
	}
	if node.Parent == None && node.ParentID != 0 && node.Flaws&Cycle == 0 {
		node.Flaws |= MissingParent
	}
	if node.Parent != None && node.Offset < t.Nodes[node.Parent].Offset {
		node.Flaws |= BeforeParent
	}
	if otlp.Time(node.Start).Sub(now) > time.Minute {
		node.Flaws |= Future
	}
}

// Children yields the indexes of a node's children, by start.
func (t *Tree) Children(parent int32) iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for child := parent + 1; child < t.Nodes[parent].After && yield(child); child = t.Nodes[child].After {
		}
	}
}

// byRootRank puts spans without a parent id first.
func byRootRank(a, b *otlp.Span) int {
	return cmp.Or(cmp.Compare(min(a.ParentID, 1), min(b.ParentID, 1)), byStart(a, b))
}

// byStart gives the same order whichever order the store chose.
func byStart(a, b *otlp.Span) int {
	if a.Start != b.Start {
		return cmp.Compare(a.Start, b.Start)
	}
	return cmp.Or(cmp.Compare(b.End, a.End), cmp.Compare(a.ID, b.ID), bytes.Compare(a.Name, b.Name))
}
