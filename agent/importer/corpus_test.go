//go:build corpus

package importer

import (
	"bytes"
	"encoding/csv"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

const corpus = "../../../shared/corpus"

func TestCorpusCounts(t *testing.T) {
	table, err := os.ReadFile(filepath.Join(corpus, "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	reader := csv.NewReader(bytes.NewReader(table))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	if err != nil || len(rows) < 30 {
		t.Fatalf("%d rows, error %v", len(rows), err)
	}
	for _, row := range rows[1:] {
		if row[1] == "access-log" {
			continue
		}
		t.Run(row[0], func(t *testing.T) {
			content, err := os.ReadFile(filepath.Join(corpus, row[0]))
			if err != nil {
				t.Fatal(err)
			}
			got := mustRead(t, content)
			want := func(column int) int64 {
				n, _ := strconv.ParseInt(row[column], 10, 64) // "-" is none
				return n
			}
			c := got.counts
			if have, expected := [...]int64{c.Traces, c.Spans, c.Services, c.ErrorSpans, c.DataPoints, c.Refused},
				[...]int64{want(2), want(3), want(4), want(5), want(9), 0}; have != expected {
				t.Errorf("counts are %v, want %v", have, expected)
			}
			if int64(len(got.spans)) != c.Spans || got.points != c.DataPoints {
				t.Errorf("the requests hold %d spans and %d points", len(got.spans), got.points)
			}
			for _, span := range got.spans {
				if span.TraceID().IsEmpty() || span.SpanID().IsEmpty() {
					t.Fatalf("span %q has no valid id", span.Name())
				}
			}
		})
	}
}
