package traces

import (
	"cmp"
	"slices"

	"github.com/vagus/vagus/internal/otlp"
)

// onlyLogs reports whether a trace has no span of its own.
func onlyLogs(spans []otlp.Span) bool {
	for i := range spans {
		if !spans[i].CarriesLog() {
			return false
		}
	}
	return true
}

// foldLogs turns the spans that carry log records into events of their parents. A record
// whose span is not there goes to the earliest span. It leaves its argument as it is.
func foldLogs(spans []otlp.Span) []otlp.Span {
	var logs []*otlp.Span
	for i := range spans {
		if spans[i].CarriesLog() {
			logs = append(logs, &spans[i])
		}
	}
	if len(logs) == 0 || len(logs) == len(spans) {
		return spans
	}
	folded := slices.DeleteFunc(slices.Clone(spans), func(s otlp.Span) bool { return s.CarriesLog() })
	events, earliest := make(map[otlp.SpanID][][]byte, len(folded)), &folded[0]
	for i := range folded {
		if events[folded[i].ID] = nil; byRootRank(&folded[i], earliest) < 0 {
			earliest = &folded[i]
		}
	}
	slices.SortFunc(logs, func(a, b *otlp.Span) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID)) })
	for _, log := range slices.CompactFunc(logs, func(a, b *otlp.Span) bool { return a.ID == b.ID }) {
		owner := log.ParentID
		if _, found := events[owner]; !found {
			owner = earliest.ID
		}
		events[owner] = append(events[owner], log.Events...)
	}
	// Copies of a span each get the events, so that they still collapse.
	for i := range folded {
		if span := &folded[i]; len(events[span.ID]) > 0 {
			span.Events, span.Raw = slices.Concat(span.Events, events[span.ID]), nil
		}
	}
	return folded
}
