package report_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/report"
	"github.com/vagus/vagus/query/traceql"
	"github.com/vagus/vagus/query/traces"
	"github.com/vagus/vagus/query/why"
)

func TestWaterfall(t *testing.T) {
	tree := traces.Assemble(&store.Trace{Spans: querytest.Spans(
		querytest.Span{ID: 1, Name: "GET", End: 32}, querytest.Span{ID: 2, Parent: 1, Name: "read", Start: 8, End: 24, Failed: true},
		querytest.Span{ID: 3, Parent: 1, Name: "log", Start: 8, End: 12}, querytest.Span{ID: 4, Parent: 9, Name: "lost", Start: 32, End: 32},
	)}, time.Now())
	var out strings.Builder
	err := report.Waterfall(&out, tree.Outline())
	const want = `32ms, 4 spans, 1 error
Kept because it is in the sample of ordinary traces.
Warning: partial: the parent span is missing (1 span)

SPAN         START  DURATION  █ is on the critical path
shop GET     0ms    32ms      |████████████████████████████████|
  shop read  8ms    16ms      |        ████████████████        | ERROR
  shop log   8ms    4ms       |        ░░░░                    |
shop lost    32ms   0ms       |                               ░| the parent span is missing
`
	if err != nil || !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %v and:\n%s", err, &out)
	}
}

func TestEscapesStayText(t *testing.T) {
	const hostile = "\x1b[2J\u202e"
	spans := querytest.Spans(querytest.Span{ID: 1, Service: hostile, Name: hostile, End: 1, Failed: true})
	spans[0].StatusMessage = []byte(hostile)
	tree := traces.Assemble(&store.Trace{Spans: spans}, time.Now())
	var out strings.Builder
	report.Findings(&out, why.Answer{Summary: hostile, Findings: []why.Finding{{Summary: hostile, Evidence: hostile}}})
	err := errors.Join(report.Waterfall(&out, tree.Outline()), report.CriticalPath(&out, tree.CriticalOperations()), report.Hits(&out, []traceql.Hit{{Summary: tree.Summary()}}))
	if err != nil || strings.ContainsAny(out.String(), "\x1b\u202e") || strings.Count(out.String(), `\x1b[2J`) != 12 {
		t.Errorf("got %v and %q", err, &out)
	}
}

func TestPointerMarksTheColumn(t *testing.T) {
	const query = "{}\n>> { é = 1 }"
	_, err := traceql.Parse(query)
	fault, _ := errors.AsType[*traceql.Error](err)
	if got := report.Pointer(query, fault); got != ">> { é = 1 }\n     ^" {
		t.Errorf("got\n%s", got)
	}
}
