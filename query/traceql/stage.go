package traceql

import (
	"slices"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/traces"
)

// spanset is some spans of one trace, never none.
type spanset struct {
	spans []int32
	by    []Field // the values that grouped them
}

// stage is a step of a pipeline. It may overwrite its input.
type stage interface {
	apply(e *evaluator, sets []spanset) []spanset
}

// narrow replaces each set's spans, and drops the sets that are left with none.
func narrow(sets []spanset, choose func(spanset) []int32) []spanset {
	kept := sets[:0]
	for _, set := range sets {
		if set.spans = choose(set); len(set.spans) > 0 {
			kept = append(kept, set)
		}
	}
	return kept
}

type pipeline []stage

func (p pipeline) apply(e *evaluator, sets []spanset) []spanset {
	for _, next := range p {
		sets = next.apply(e, sets)
	}
	return sets
}

// selects reports whether the pipeline begins by choosing spans.
func (p pipeline) selects() bool {
	switch first := p[0].(type) {
	case *selector, *combination, *structure:
		return true
	case pipeline:
		return len(first) > 0
	default:
		return false
	}
}

// selector is { condition }. It gives every span that passes, provided that one starts in the range:
// so a trace across the range's edge is still judged as a whole.
type selector struct{ condition condition }

func (s *selector) apply(e *evaluator, sets []spanset) []spanset {
	return narrow(sets, func(set spanset) []int32 {
		passed := set.spans
		if s.condition != nil {
			passed = e.keep(set.spans, func(span int32) bool {
				e.span = span
				return s.condition.holds(e)
			})
		}
		for _, span := range passed {
			if start := e.links.Spans[span].Start; e.anyTime || e.from <= start && start < e.to {
				return passed
			}
		}
		return nil
	})
}

// choose returns the spans that a stage chooses from one set.
func (e *evaluator) choose(s stage, set spanset) []int32 { return e.merged(s.apply(e, e.only(set))) }

// combination is && or || between spansets.
type combination struct {
	left, right stage
	both        bool
}

func (c *combination) apply(e *evaluator, sets []spanset) []spanset {
	return narrow(sets, func(set spanset) []int32 {
		left := e.choose(c.left, set)
		if c.both && len(left) == 0 {
			return nil
		}
		right := e.choose(c.right, set)
		if c.both && len(right) == 0 {
			return nil
		}
		return e.union(left, right)
	})
}

// structure is a structural operator.
type structure struct {
	left, right    stage
	relation       string // >>, <<, >, < or ~
	union, negated bool
}

func (s *structure) apply(e *evaluator, sets []spanset) []spanset {
	return narrow(sets, func(set spanset) []int32 {
		right := e.choose(s.right, set)
		if len(right) == 0 {
			return nil
		}
		anyTime := e.anyTime
		e.anyTime = anyTime || s.negated // a relative outside the range is a relative still
		left := e.choose(s.left, set)
		e.anyTime = anyTime
		found := e.related(left, s.relation, right)
		switch {
		case s.negated:
			isRelated := e.markAll(found)
			return e.keep(right, func(span int32) bool { return e.marks[span] != isRelated })
		case s.union && len(found) > 0:
			inverse := map[string]string{">>": "<<", "<<": ">>", ">": "<", "<": ">", "~": "~"}[s.relation]
			return e.union(e.related(right, inverse, left), found)
		default:
			return found
		}
	})
}

// related returns the spans on the right that stand in a relation to one on the left. Each takes linear time.
func (e *evaluator) related(left []int32, relation string, right []int32) []int32 {
	parent := e.links.Parent
	switch {
	case len(left) == 0:
		return nil
	case relation == ">":
		isLeft := e.markAll(left)
		return e.keep(right, func(span int32) bool { return parent[span] != traces.None && e.marks[parent[span]] == isLeft })
	case relation == ">>":
		return e.descendants(left, right)
	case relation == "~":
		return e.siblings(left, right)
	}
	isAbove := e.newMark()
	for _, span := range left {
		for above := parent[span]; above != traces.None && e.marks[above] != isAbove; above = parent[above] {
			if e.marks[above] = isAbove; relation == "<" || e.spend(1) {
				break
			}
		}
	}
	return e.keep(right, func(span int32) bool { return e.marks[span] == isAbove })
}

func (e *evaluator) descendants(left, right []int32) []int32 {
	parent := e.links.Parent
	covered, bare := e.markAll(left), e.newMark() // whether a span is, or is under, one on the left
	return e.keep(right, func(span int32) bool {
		top := parent[span]
		for top != traces.None && e.marks[top] != covered && e.marks[top] != bare {
			top = parent[top]
		}
		answer := bare
		if top != traces.None {
			answer = e.marks[top]
		}
		for above := parent[span]; above != top; above = parent[above] {
			e.marks[above] = answer
			e.work++
		}
		return answer == covered
	})
}

// siblings goes by parent id, so that it also holds between the children of a missing span.
func (e *evaluator) siblings(left, right []int32) []int32 {
	children := map[otlp.SpanID]int{}
	for _, span := range left {
		children[e.links.Spans[span].ParentID]++
	}
	isLeft := e.markAll(left)
	return e.keep(right, func(span int32) bool {
		parentID := e.links.Spans[span].ParentID
		others := children[parentID]
		if e.marks[span] == isLeft {
			others--
		}
		return parentID != 0 && others > 0
	})
}

// setFilter keeps the spansets whose aggregates pass.
type setFilter struct{ condition expression }

func (f *setFilter) apply(e *evaluator, sets []spanset) []spanset {
	return narrow(sets, func(set spanset) []int32 {
		if e.set = set.spans; e.spend(1) || e.first(f.condition).whole == 0 {
			return nil
		}
		return set.spans
	})
}

// grouping is by(key). The spans that lack the key make a group of their own.
type grouping struct {
	key  expression
	name string
}

func (g *grouping) apply(e *evaluator, sets []spanset) []spanset {
	const mostReported = 8 // bounds the memory of a long chain of by()
	var groups []spanset
	for _, set := range sets {
		places := map[string]int{}
		for _, e.span = range set.spans {
			if e.spend(1) {
				return nil
			}
			shown := show(e.values(g.key))
			key := min(shown.Type, "0") + shown.Text // the same for 1 and "1", but not for "" and nil
			place, known := places[key]
			if !known {
				place, places[key] = len(groups), len(groups)
				by := slices.Clip(set.by)
				if len(by) < mostReported {
					by = append(by, Field{Name: "by(" + g.name + ")", Value: shown})
				}
				groups = append(groups, spanset{by: by})
			}
			groups[place].spans = append(groups[place].spans, e.span)
		}
	}
	return groups
}

// coalescing undoes grouping.
type coalescing struct{}

func (coalescing) apply(e *evaluator, sets []spanset) []spanset {
	if len(sets) == 0 {
		return nil
	}
	return e.only(spanset{spans: e.merged(sets)})
}
