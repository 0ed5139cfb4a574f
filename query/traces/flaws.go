package traces

import (
	"fmt"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/store"
)

// Flaws is a set of things that are wrong with a span. The span is shown all the same, as it was sent.
type Flaws uint8

// The flaws.
const (
	MissingParent Flaws = 1 << iota
	Cycle
	SharedID
	Untimed
	BeforeParent
	Future
)

// Warnings describes each flaw.
func (f Flaws) Warnings() []string {
	var warnings []string
	for bit, text := range [...]string{
		"the parent span is missing",
		"in a cycle of parents, so shown as a root",
		"a different span has the same id",
		"no valid start and end, so the duration is 0",
		"clock skew: starts before the parent",
		"clock skew: starts in the future",
	} {
		if f&(1<<bit) != 0 {
			warnings = append(warnings, text)
		}
	}
	return warnings
}

// Partial reports whether spans are, or may be, missing.
func (t *Tree) Partial() bool { return t.Truncated || t.keptLate() || t.Flaws&MissingParent != 0 }

// keptLate reports whether the trace began before the sampler started to keep its spans.
func (t *Tree) keptLate() bool {
	return t.Verdict.WholeSince != 0 && otlp.Time(t.Start).Unix() < t.Verdict.WholeSince
}

// Warnings says what is wrong with the trace as a whole.
func (t *Tree) Warnings() []string {
	var warnings []string
	if t.Truncated {
		warnings = append(warnings, fmt.Sprintf("partial: cut off at the limit of %d spans", store.MaxTraceSpans))
	}
	if t.keptLate() {
		warnings = append(warnings, "partial: the trace was kept late, so its earliest spans may have been sampled out")
	}
	for flaw := Flaws(1); flaw <= t.Flaws && flaw <= Future; flaw <<= 1 {
		count := 0
		for i := range t.Nodes {
			if t.Nodes[i].Flaws&flaw != 0 {
				count++
			}
		}
		if count == 0 {
			continue
		}
		text := fmt.Sprintf("%s (%s)", flaw.Warnings()[0], Count(count, "span"))
		if flaw == MissingParent {
			text = "partial: " + text
		}
		warnings = append(warnings, text)
	}
	return warnings
}

// KeptBecause completes the sentence "It was kept because".
func (t *Tree) KeptBecause() string {
	switch t.Verdict.Reason {
	case sampling.Refused:
		return "a guard refused it"
	case sampling.Rare:
		return "it has a rare operation"
	case sampling.Slow:
		return "it has a span that is slow for its operation"
	case sampling.Error:
		return "it has an error"
	case sampling.KeepRule:
		return "a keep rule matched"
	case sampling.All:
		return "sampling is off"
	case sampling.Imported:
		return "it was imported"
	default:
		return "it is in the sample of ordinary traces"
	}
}

// Count gives a number with its noun, whose plural ends in s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
