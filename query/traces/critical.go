package traces

import (
	"cmp"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

// Step is a span on the critical path, with the time that no child on the path accounts for.
type Step struct {
	Node int32
	Self time.Duration
}

// interval is where a span lies once clocks are aligned and it is clipped to its parent.
type interval struct{ start, end time.Duration }

func (i interval) length() time.Duration { return i.end - i.start }

// CriticalPath returns the spans that decided when a node ended, parents first. Going back from
// a span's end, the path takes the child that ended last, then the last to end before that one began.
func (t *Tree) CriticalPath(root int32) []Step {
	type visit struct {
		node  int32
		shift time.Duration // what aligns this span's clock with the root's
		interval
	}
	var steps []Step
	var children []visit
	top := &t.Nodes[root]
	for pending := []visit{{node: root, interval: interval{top.Offset, top.Offset + top.Length}}}; len(pending) > 0; {
		parent := pending[len(pending)-1]
		pending, children = pending[:len(pending)-1], children[:0]
		for index := range t.Children(parent.node) {
			child := &t.Nodes[index]
			shift := parent.shift + skew(&t.Nodes[parent.node], child)
			clipped := interval{max(child.Offset+shift, parent.start), min(child.Offset+shift+child.Length, parent.end)}
			if clipped.length() > 0 && !detached(&t.Nodes[parent.node], child) {
				children = append(children, visit{index, shift, clipped})
			}
		}
		slices.SortStableFunc(children, func(a, b visit) int { return cmp.Compare(b.end, a.end) })
		self, later := parent.length(), interval{parent.end, parent.end}
		for _, child := range children {
			if precedes(child.interval, later, parent.length()) {
				pending, later, self = append(pending, child), child.interval, self-child.length()
			}
		}
		steps = append(steps, Step{parent.node, max(self, 0)})
	}
	return steps
}

// precedes forgives an overlap that is slight for the parent and for both spans:
// calls made one after another often show one, from coarse clocks or late bookkeeping.
func precedes(first, second interval, parent time.Duration) bool {
	return first.end-second.start <= min(parent/100, first.length()/10, second.length()/10)
}

// detached reports whether the parent did not wait for the child.
func detached(parent, child *Node) bool {
	return parent.Kind == otlp.KindProducer && child.Kind == otlp.KindConsumer
}

// skew estimates how far a child's clock is behind its parent's. It moves only what cannot be
// true: a start before the parent's, or a server that ends after the client had its answer.
func skew(parent, child *Node) time.Duration {
	early := child.Offset < parent.Offset
	late := child.Offset+child.Length > parent.Offset+parent.Length &&
		parent.Kind == otlp.KindClient && child.Kind == otlp.KindServer && !parent.Failed()
	if !early && !late || sameProcess(parent, child) {
		return 0
	}
	if spare := parent.Length - child.Length; spare >= 0 {
		return parent.Offset + spare/2 - child.Offset
	}
	return max(parent.Offset-child.Offset, 0)
}

func sameProcess(a, b *Node) bool {
	return string(a.Scope.Resource.Raw) == string(b.Scope.Resource.Raw)
}

// OperationTime is an operation's share of a critical path.
type OperationTime struct {
	Service   string  `json:"service"`
	Operation string  `json:"operation"`
	SelfMs    float64 `json:"self_ms"`
}

// CriticalOperations adds up the trace's critical path by operation, the longest first.
func (t *Tree) CriticalOperations() []OperationTime {
	var order []Operation
	totals := map[Operation]time.Duration{}
	for _, step := range t.CriticalPath(0) {
		operation := t.Nodes[step.Node].Operation()
		if _, seen := totals[operation]; !seen {
			order = append(order, operation)
		}
		totals[operation] += step.Self
	}
	times := make([]OperationTime, len(order))
	for i, operation := range order {
		times[i] = OperationTime{operation.Service, operation.Name, Milliseconds(totals[operation])}
	}
	slices.SortStableFunc(times, func(a, b OperationTime) int { return cmp.Compare(b.SelfMs, a.SelfMs) })
	return times
}

// Operation is a span name within a service.
type Operation struct{ Service, Name string }

// Operation names what the span did.
func (n *Node) Operation() Operation { return Operation{n.Service(), string(n.Name)} }

// Milliseconds converts a duration and keeps its fraction.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
