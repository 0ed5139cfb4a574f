package agenttest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/vagus/vagus/internal/client"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/server"
	"github.com/vagus/vagus/internal/testserver"
)

// running is a server or an agent in this process, on real ports and a real folder.
type running struct {
	t *testing.T
	*client.Client
	at   config.Listen
	stop func()
}

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// settingsOf returns the defaults, with free ports and a new folder, under some YAML.
func settingsOf(t *testing.T, yaml string) config.Config {
	settings := config.Default()
	settings.Data, settings.Listen = t.TempDir(), config.Listen{HTTP: "127.0.0.1:0", OTLPGRPC: "127.0.0.1:0", OTLPHTTP: "127.0.0.1:0"}
	must(t, config.Decode([]byte(yaml), &settings))
	return settings
}

func start(t *testing.T, run func(context.Context, server.Options) error, settings config.Config) *running {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan config.Listen, 1), make(chan error, 1)
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	go func() {
		ended <- run(ctx, server.Options{Config: settings, Log: log, Ready: func(at config.Listen) { ready <- at }})
	}()
	select {
	case err := <-ended:
		cancel()
		t.Fatal(err)
		return nil
	case at := <-ready:
		r := &running{t, &client.Client{Server: at.HTTP}, at, sync.OnceFunc(func() { cancel(); must(t, <-ended) })}
		t.Cleanup(r.stop)
		return r
	}
}

func startServer(t *testing.T, yaml string) *running {
	return start(t, server.Run, settingsOf(t, yaml))
}

func (r *running) otlpURL() string { return "http://" + r.at.OTLPHTTP }

func (r *running) as(tenant string) *running {
	other := *r
	other.Client = &client.Client{Server: r.Server, Tenant: tenant}
	return &other
}

// post sends to the OTLP/HTTP port. Headers are given as a name, its value and so on.
func (r *running) post(path string, body []byte, headers ...string) (status int, reply string) {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, r.otlpURL()+path, bytes.NewReader(body))
	must(r.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(r.t, err)
	return response.StatusCode, string(text)
}

func (r *running) sendSpans(spans ...otlp.Span) {
	r.t.Helper()
	if status, reply := r.post("/v1/traces", otlp.Encode(spans), "Content-Type", "application/x-protobuf"); status != http.StatusOK {
		r.t.Fatal(status, reply)
	}
}

// value returns the sum of a query's series, or NaN if it has none.
func (r *running) value(query string) float64 {
	r.t.Helper()
	result, err := r.PromQL(r.t.Context(), client.PromQL{Query: query})
	must(r.t, err)
	var data struct{ Result model.Vector }
	must(r.t, json.Unmarshal(result.Raw, &data))
	if len(data.Result) == 0 {
		return math.NaN()
	}
	var sum float64
	for _, sample := range data.Result {
		sum += float64(sample.Value)
	}
	return sum
}

// awaitSeries waits until a query has a result.
func (r *running) awaitSeries(queries ...string) {
	r.t.Helper()
	for _, query := range queries {
		testserver.Await(r.t, query, func() bool { return !math.IsNaN(r.value(query)) })
	}
}

// awaitSpans waits until so many spans have been counted, and fails if there are more.
func (r *running) awaitSpans(labels string, want int) {
	r.t.Helper()
	query, got := "round(sum(increase(vagus_spans_total{"+labels+"}[1h])))", 0.0
	defer func() {
		if r.t.Helper(); got != float64(want) {
			r.t.Errorf("%s is %v, want %d", query, got, want)
		}
	}()
	testserver.Await(r.t, query, func() bool { got = r.value(query); return got >= float64(want) })
}

// awaitPage waits until the reply to a path has all of some texts, and returns it.
func (r *running) awaitPage(path string, texts ...string) string {
	r.t.Helper()
	var reply []byte
	found := false
	defer func() {
		if !found {
			r.t.Logf("the last reply was %.3000s", reply)
		}
	}()
	testserver.Await(r.t, path+" to have "+strings.Join(texts, ", "), func() bool {
		reply, _ = r.Call(r.t.Context(), http.MethodGet, path, "", nil) // a trace is not found until it is stored
		found = len(reply) > 0
		for _, text := range texts {
			found = found && bytes.Contains(reply, []byte(text))
		}
		return found
	})
	return string(reply)
}

// tracedSpan is a span as Jaeger's API gives it.
type tracedSpan struct {
	SpanID, OperationName, ProcessID string
	References                       []struct{ SpanID string }
	Logs                             json.RawMessage
}

// outline waits for a trace of so many spans, and describes each as "service: name < its parent's name".
func (r *running) outline(traceID string, spans int) map[string]tracedSpan {
	r.t.Helper()
	var trace struct {
		Data []struct {
			Spans     []tracedSpan
			Processes map[string]struct{ ServiceName string }
		}
	}
	testserver.Await(r.t, "the trace "+traceID, func() bool {
		must(r.t, json.Unmarshal([]byte(r.awaitPage("/jaeger/api/traces/"+traceID)), &trace))
		return len(trace.Data[0].Spans) >= spans
	})
	names, described := map[string]string{}, map[string]tracedSpan{}
	for _, span := range trace.Data[0].Spans {
		names[span.SpanID] = span.OperationName
	}
	for _, span := range trace.Data[0].Spans {
		text := trace.Data[0].Processes[span.ProcessID].ServiceName + ": " + span.OperationName
		for _, parent := range span.References {
			text += " < " + names[parent.SpanID]
		}
		described[text] = span
	}
	return described
}

func wantOutline(t *testing.T, got map[string]tracedSpan, want ...string) {
	t.Helper()
	for _, text := range want {
		if _, found := got[text]; !found {
			var all []string
			for text := range got {
				all = append(all, text)
			}
			t.Errorf("no %q among\n%s", text, strings.Join(all, "\n"))
		}
	}
}
