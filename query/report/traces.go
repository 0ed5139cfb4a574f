// Package report prints traces and findings for people at a terminal. Users' text stays text.
package report

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/vagus/vagus/internal/terminal"
	"github.com/vagus/vagus/query/traceql"
	"github.com/vagus/vagus/query/traces"
)

const (
	barWidth      = 32
	nameWidth     = 64
	deepestIndent = 16
	timeLayout    = "2006-01-02 15:04:05 MST"
)

// Waterfall prints a trace, one line for each span.
func Waterfall(w io.Writer, view traces.View) error {
	fmt.Fprintf(w, "Trace %s  %s\n", terminal.Safe(view.TraceID), terminal.Safe(view.RootService+" "+view.RootOperation))
	fmt.Fprintf(w, "%s, %s, %s, %s\n", view.Start.Local().Format(timeLayout), terminal.Milliseconds(view.DurationMs),
		traces.Count(view.Spans, "span"), traces.Count(view.ErrorSpans, "error"))
	fmt.Fprintf(w, "Kept because %s", terminal.Safe(view.KeptBecause))
	if view.Weight > 1 {
		fmt.Fprintf(w, "; it stands for %.4g traces", view.Weight)
	}
	fmt.Fprintln(w, ".")
	Warnings(w, view.Warnings)
	fmt.Fprintln(w)

	rows := [][]string{{"SPAN", "START", "DURATION", "█ is on the critical path"}}
	for _, span := range view.Tree {
		notes := span.Warnings
		if span.Error {
			notes = append([]string{strings.TrimSuffix("ERROR: "+Shorten(span.StatusMessage, nameWidth), ": ")}, notes...)
		}
		name := strings.Repeat("  ", int(min(span.Depth, deepestIndent)))
		if span.Depth > deepestIndent {
			name += fmt.Sprintf("[%d] ", span.Depth)
		}
		name += Shorten(span.Service+" "+span.Operation, nameWidth)
		rows = append(rows, []string{
			name, terminal.Milliseconds(span.OffsetMs), terminal.Milliseconds(span.DurationMs),
			strings.TrimSpace("|" + bar(span, view.DurationMs) + "| " + strings.Join(notes, "; ")),
		})
	}
	return terminal.Table(w, rows)
}

// Warnings prints what is wrong with a trace.
func Warnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(w, "Warning:", terminal.Safe(warning))
	}
}

func bar(span traces.SpanView, totalMs float64) string {
	cell := func(ms float64) int { return int(math.Round(min(ms/max(totalMs, 1e-9), 1) * barWidth)) }
	start := min(cell(span.OffsetMs), barWidth-1)
	end, fill := max(cell(span.OffsetMs+span.DurationMs), start+1), "░"
	if span.Critical {
		fill = "█"
	}
	return strings.Repeat(" ", start) + strings.Repeat(fill, end-start) + strings.Repeat(" ", barWidth-end)
}

// Shorten cuts text to a number of characters, and marks the cut.
func Shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

// CriticalPath prints where a trace's time went.
func CriticalPath(w io.Writer, operations []traces.OperationTime) error {
	total := math.SmallestNonzeroFloat64
	for _, operation := range operations {
		total += operation.SelfMs
	}
	rows := [][]string{{"SERVICE", "OPERATION", "SELF TIME", "SHARE"}}
	for _, o := range operations {
		rows = append(rows, []string{o.Service, Shorten(o.Operation, nameWidth), terminal.Milliseconds(o.SelfMs), fmt.Sprintf("%.1f%%", 100*o.SelfMs/total)})
	}
	return terminal.Table(w, rows)
}

// Hits prints a search's traces. Where a match has fields to show, a last column has those of the first.
func Hits(w io.Writer, hits []traceql.Hit) error {
	rows := [][]string{{"TRACE", "START", "DURATION", "SPANS", "ERRORS", "ROOT"}}
	for _, hit := range hits {
		row := []string{
			hit.TraceID, hit.Start.Local().Format(time.DateTime), terminal.Milliseconds(hit.DurationMs),
			strconv.Itoa(hit.Spans), strconv.Itoa(hit.ErrorSpans), Shorten(hit.RootService+" "+hit.RootOperation, nameWidth),
		}
		if fields := firstFields(hit); fields != "" {
			row, rows[0] = append(row, fields), append(rows[0][:len(row)], "FIRST MATCH")
		}
		rows = append(rows, row)
	}
	return terminal.Table(w, rows)
}

func firstFields(hit traceql.Hit) string {
	if len(hit.Spansets) == 0 {
		return ""
	}
	var fields []string
	for _, field := range hit.Spansets[0].Spans[0].Fields {
		fields = append(fields, field.Name+"="+Shorten(field.Text, nameWidth))
	}
	return strings.Join(fields, " ")
}

// Pointer returns the line of a query that has a fault, and under it a mark at the fault's column.
func Pointer(query string, fault *traceql.Error) string {
	const context = 60
	line := []rune(strings.ReplaceAll(strings.Split(query, "\n")[fault.Line-1], "\t", " "))
	at := min(fault.Column-1, len(line))
	before := terminal.Safe(string(line[max(at-context, 0):at]))
	return before + terminal.Safe(string(line[at:min(at+context, len(line))])) + "\n" + strings.Repeat(" ", len([]rune(before))) + "^"
}
