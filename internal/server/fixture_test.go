package server_test

import (
	"archive/zip"
	"flag"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/vagus/vagus/agent/otlpjson"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/otlp/otlptest"
)

var writeFixture = flag.String("write-fixture", "", "write a data folder in today's formats to this zip file; never over a released one")

// importSpans imports three spans with this name, and returns their trace id.
func (r *running) importSpans(n int, name string) string {
	root := otlptest.Root(otlptest.Service("shop"), n, name, time.Unix(1.7e9, 0), 250*time.Millisecond, otlp.Int("order", int64(n)))
	query := otlptest.Failed(otlptest.Child(root, 2, "SELECT"))
	query.Events = [][]byte{otlp.Event{Time: root.End, Name: []byte("exception"), Attributes: otlp.Attributes{otlp.String("exception.type", "Timeout")}}.Encode()}
	r.post("/api/v1/import/v1/traces", otlp.Encode([]otlp.Span{root, query, otlptest.Child(query, 3, "retry")}))
	return root.TraceID.String()
}

func (r *running) post(path string, body []byte) {
	r.t.Helper()
	_, err := r.Call(r.t.Context(), http.MethodPost, path, "application/x-protobuf", body)
	r.must(err)
}

func fixtureSettings(dir string) config.Config {
	settings := testSettings(dir)
	century := config.Duration{Duration: 100 * 365 * 24 * time.Hour}
	settings.Retention.Traces, settings.Retention.Metrics = century, century
	return settings
}

// saveFixture saves a folder as a crash leaves it: some data in the stores, and some only in the log.
func saveFixture(t *testing.T, path string) {
	dir := t.TempDir()
	r := mustStart(t, fixtureSettings(dir))
	r.importSpans(1, "stored")
	gauge, err := otlpjson.Metrics([]byte(`{"resourceMetrics":[{"scopeMetrics":[{"metrics":[
		{"name":"level","gauge":{"dataPoints":[{"timeUnixNano":"1700000000000000000","asDouble":0.75}]}}]}]}]}`))
	r.must(err)
	r.post("/api/v1/import/v1/metrics", gauge)
	r.must(r.stop())

	r = mustStart(t, fixtureSettings(dir))
	r.importSpans(2, "queued")
	r.post("/api/v1/import/wait", nil)
	file, err := os.Create(path)
	r.must(err)
	archive := zip.NewWriter(file)
	r.must(archive.AddFS(os.DirFS(dir)))
	r.must(archive.Close())
	r.must(file.Close())
}

func TestFormatOneOpens(t *testing.T) {
	if *writeFixture != "" {
		saveFixture(t, *writeFixture)
	}
	archive, err := zip.OpenReader("testdata/v1.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	dir := t.TempDir()
	if err := os.CopyFS(dir, archive); err != nil {
		t.Fatal(err)
	}
	r := mustStart(t, fixtureSettings(dir))
	stored := r.importSpans(1, "stored") // its hash is remembered, so this changes nothing
	r.post("/api/v1/import/wait", nil)

	r.wantIn("/jaeger/api/traces/"+stored, `"operationName":"stored"`, `"operationName":"retry"`, "Timeout")
	r.wantIn("/jaeger/api/traces/"+otlptest.TraceID(2).String(), `"operationName":"queued"`)
	r.wantIn(`/jaeger/api/traces?service=shop&start=1&tags={"order":"1"}`, stored)
	r.wantIn("/api/v1/services?since=all", `"spans":6,"error_spans":2,"requests":2`, `"p99_ms":250`)
	r.wantIn("/prometheus/api/v1/query?query=level&time=1700000001", `"0.75"`)
}
