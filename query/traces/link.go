// Package traces reads kept traces: it turns the spans that a store holds into a tree,
// says what is wrong with it, and finds its critical path.
package traces

import (
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/vagus/vagus/internal/otlp"
)

// None stands where a span's index is wanted and there is no such span.
const None = -1

// Links is the distinct spans of a trace, each with its parent. It has no cycles.
// The zero value is ready, and Reset reuses its memory, so that a scan allocates nothing per trace.
type Links struct {
	Spans  []*otlp.Span
	Parent []int32 // an index into Spans, or None
	// Repeats says that some id came more than once, in copies or in different spans.
	Repeats bool

	table    []int32 // open addressing by span id; a slot holds an index plus one
	seed     uint64
	namesake []int32 // the next span with the same id, or None
	walk     []int32
	cut      []int32 // the spans whose parent was removed to break a cycle
}

// Reset links spans, which must outlive l's use.
func (l *Links) Reset(spans []otlp.Span) {
	l.index(foldLogs(spans))
	l.Parent = l.Parent[:0]
	parentsFirst := true
	for i, span := range l.Spans {
		parent := l.parentOf(span)
		l.Parent = append(l.Parent, parent)
		parentsFirst = parentsFirst && int(parent) < i
	}
	l.cut = l.cut[:0]
	if !parentsFirst {
		l.breakCycles()
	}
}

// index fills Spans and the table, and leaves out copies.
func (l *Links) index(spans []otlp.Span) {
	if l.seed == 0 {
		l.seed = rand.Uint64() | 1 // senders choose the ids, so they must not know which collide
	}
	l.table = zeroed(l.table, 2<<bits.Len(uint(len(spans))))
	l.Spans, l.namesake, l.Repeats = l.Spans[:0], l.namesake[:0], false
	var seen map[string]bool
	for i := range spans {
		span, next := &spans[i], int32(None)
		if slot := l.slot(span.ID); *slot == 0 {
			*slot = int32(len(l.Spans)) + 1
		} else {
			first := *slot - 1
			if !l.Repeats {
				l.Repeats, seen = true, map[string]bool{}
			}
			if l.namesake[first] == None {
				seen[content(l.Spans[first])] = true
			}
			key := content(span)
			if seen[key] {
				continue
			}
			seen[key] = true
			next, l.namesake[first] = l.namesake[first], int32(len(l.Spans))
		}
		l.Spans, l.namesake = append(l.Spans, span), append(l.namesake, next)
	}
}

// content is equal for copies, however each was encoded on its way here.
func content(span *otlp.Span) string {
	canonical := *span
	canonical.Raw = nil
	return string(otlp.Encode([]otlp.Span{canonical}))
}

// slot returns the place in the table that holds id, or where it belongs.
func (l *Links) slot(id otlp.SpanID) *int32 {
	mask := uint64(len(l.table) - 1)
	for at := uint64(id) * l.seed >> bits.LeadingZeros64(mask); ; at = (at + 1) & mask {
		if slot := &l.table[at]; *slot == 0 || l.Spans[*slot-1].ID == id {
			return slot
		}
	}
}

// parentOf chooses among spans that share the parent's id: first by service, then by time.
func (l *Links) parentOf(child *otlp.Span) int32 {
	if child.ParentID == 0 {
		return None
	}
	best := *l.slot(child.ParentID) - 1
	if best == None || l.namesake[best] == None {
		return best
	}
	const mostTried = 8 // keeps a trace of one repeated id linear
	bestFit := -1
	for at, tried := best, 0; at != None && tried < mostTried; at, tried = l.namesake[at], tried+1 {
		candidate, fit := l.Spans[at], 0
		if candidate.Service() == child.Service() {
			fit += 2
		}
		if candidate.Start <= child.Start && child.Start <= candidate.End {
			fit++
		}
		if candidate != child && fit > bestFit {
			best, bestFit = at, fit
		}
	}
	return best
}

// breakCycles makes the earliest span of each cycle a root.
func (l *Links) breakCycles() {
	l.walk = zeroed(l.walk, len(l.Spans))
	for start := range l.Spans {
		at, walk := int32(start), int32(start+1)
		for at != None && l.walk[at] == 0 {
			l.walk[at], at = walk, l.Parent[at]
		}
		if at == None || l.walk[at] != walk {
			continue
		}
		earliest := at
		for member := l.Parent[at]; member != at; member = l.Parent[member] {
			if byStart(l.Spans[member], l.Spans[earliest]) < 0 {
				earliest = member
			}
		}
		l.Parent[earliest], l.cut = None, append(l.cut, earliest)
	}
}

// Root returns the span that stands for the trace: the earliest without a parent id,
// or else the earliest whose parent is missing. There must be a span.
func (l *Links) Root() int32 {
	root := int32(None)
	for i, span := range l.Spans {
		if l.Parent[i] == None && (root == None || byRootRank(span, l.Spans[root]) < 0) {
			root = int32(i)
		}
	}
	return root
}

// Extent returns the earliest start and the latest end, in Unix nanoseconds.
func (l *Links) Extent() (start, end uint64) {
	for _, span := range l.Spans {
		if span.Start != 0 && (start == 0 || span.Start < start) {
			start = span.Start
		}
		end = max(end, span.Start+uint64(span.Duration()))
	}
	if start < nearEpoch {
		for _, span := range l.Spans {
			if startsAtEpoch(span) {
				start, end = 0, max(end, span.End)
			}
		}
	}
	return start, end
}

// OTLP takes a start of zero for a missing one, but traces that are written by hand count
// from zero. A trace that lies in the first day of 1970 is read that way.
const nearEpoch = 24 * 60 * 60 * 1e9

func startsAtEpoch(span *otlp.Span) bool {
	return span.Start == 0 && span.End > 0 && span.End < nearEpoch
}

func zeroed(buffer []int32, length int) []int32 {
	buffer = slices.Grow(buffer[:0], length)[:length]
	clear(buffer)
	return buffer
}
