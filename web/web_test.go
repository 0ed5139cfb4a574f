package web

import (
	"context"
	"errors"
	"html"
	"iter"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/traces"
)

func serve(stores *querytest.Stores) http.Handler {
	mux := http.NewServeMux()
	New(Options{Traces: stores.Traces, Metrics: stores.Metrics, Stats: stats.New().Registry, OTLPHTTP: "localhost:1234"}).Register(mux)
	return mux
}

func TestUsersTextStaysText(t *testing.T) {
	const hostile = `</script><img src=x onerror="alert(1)">'`
	pages := serve(querytest.NewStores(t, querytest.Spans(
		querytest.Span{ID: 1, Service: hostile, Name: hostile, End: 9, Failed: true, Attributes: otlp.Attributes{otlp.String("note", hostile)}},
		querytest.Span{ID: 2, Parent: 1, Service: hostile, Name: hostile, Kind: otlp.KindClient, End: 5, Attributes: otlp.Attributes{otlp.String("db.system", hostile)}},
	)...))
	name := url.QueryEscape(hostile)
	for _, path := range []string{"?", "service?name=" + name + "&operation=" + name, "why?name=" + name, "search?q={.note!=nil}", "trace?id=1", "compare?id=1&id=1", "map?"} {
		if body := querytest.Get(t, pages, "/"+path+"&since=all", http.StatusOK); strings.Contains(body, "<img src=x") || !strings.Contains(body, "&lt;/script&gt;&lt;img") {
			t.Errorf("%s: %s", path, body)
		}
	}
}

func TestWhatAPageSaysWhenItHasNothing(t *testing.T) {
	empty, old := serve(querytest.NewStores(t)), serve(querytest.NewStores(t, querytest.Spans(querytest.Span{ID: 1, End: 1})...))
	for _, c := range []struct {
		pages  http.Handler
		path   string
		status int
		want   string
	}{
		{empty, "", 200, "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:1234"}, {empty, "?since=all", 200, "Waiting for the first span"},
		{empty, "map?since=all", 200, "No spans yet"}, {empty, "search", 200, "No spans yet"}, {empty, "service?name=shop&since=all", 200, "No spans yet"},
		{old, "", 200, `datetime="2026-03-01T`}, {old, "map", 200, "Nothing in this time range"}, {old, "service?name=shop", 200, `href="?name=shop&amp;since=all"`},
		{old, "search", 200, `datetime="2026-03-01T`}, {old, "trace?id=2", 404, "may be pending"}, {old, "?since=soon", 400, "is not a duration"},
		{old, "search?q={a}", 400, "column 2"}, {old, "compare?id=1", 200, "Give two trace ids"}, {old, "health", 200, "Backlog"},
	} {
		if body := querytest.Get(t, c.pages, "/"+c.path, c.status); !strings.Contains(body, c.want) {
			t.Errorf("%s lacks %s: %s", c.path, c.want, body)
		}
	}
}

type downStore struct{ store.Traces }

func (downStore) Search(context.Context, string, store.Filter) iter.Seq2[*store.Trace, error] {
	return func(yield func(*store.Trace, error) bool) { yield(nil, errors.New("connection refused")) }
}

func TestAStoreThatIsDownIsAnError(t *testing.T) {
	stores := querytest.NewStores(t, querytest.Spans(querytest.Span{ID: 1, End: 1})...)
	stores.Traces = traces.NewReader(downStore{}, stores.MetricStore, traces.Options{})
	for _, path := range []string{"/search?", "/map?", "/why?name=shop", "/suggest?"} {
		if body := querytest.Get(t, serve(stores), path+"&since=all", http.StatusServiceUnavailable); !strings.Contains(body, "connection refused") {
			t.Errorf("%s: %s", path, body)
		}
	}
}

func TestEachCellOfTheHeatMapOpensItsTraces(t *testing.T) {
	var spans []querytest.Span
	for i := range 40 {
		start := 1000 * float64(i)
		spans = append(spans, querytest.Span{Trace: uint64(i + 1), ID: 1, Start: start, End: start + math.Pow(3, float64(i%7))},
			querytest.Span{Trace: uint64(i + 1), ID: 2, Parent: 1, Start: start, End: start + 1})
	}
	pages := serve(querytest.NewStores(t, querytest.Spans(spans...)...))
	cells := regexp.MustCompile(`href="\.(/search[^"]*)" tabindex[^>]*data-tip="(\d+) request`).FindAllStringSubmatch(querytest.Get(t, pages, "/service?name=shop&since=all", http.StatusOK), -1)
	if len(cells) != 4*7 {
		t.Fatalf("got %d cells", len(cells))
	}
	for _, cell := range cells {
		if body := querytest.Get(t, pages, html.UnescapeString(cell[1]), http.StatusOK); !strings.Contains(body, "<h2>"+cell[2]+" trace") {
			t.Errorf("%s does not give %s traces", cell[1], cell[2])
		}
	}
}

func TestComparingAddsUpSpansByPath(t *testing.T) {
	tree := func(spans ...querytest.Span) *traces.Tree {
		return traces.Assemble(&store.Trace{Spans: querytest.Spans(append(spans, querytest.Span{ID: 1, Name: "GET", End: 50})...)}, time.Now())
	}
	rows := mergeTrees([2]*traces.Tree{
		tree(querytest.Span{ID: 2, Parent: 1, Name: "read", End: 5}, querytest.Span{ID: 3, Parent: 1, Name: "render", Start: 9, End: 10}),
		tree(querytest.Span{ID: 2, Parent: 1, Name: "read", End: 5}, querytest.Span{ID: 3, Parent: 1, Name: "read", End: 7}, querytest.Span{ID: 4, Parent: 3, Name: "dial", End: 2}),
	})
	var names []string
	var changes []float64
	for _, row := range rows {
		names, changes = append(names, row.Name), append(changes, row.Change())
	}
	if !slices.Equal(names, []string{"GET", "read", "dial", "render"}) || !slices.Equal(changes, []float64{0, 7, 2, -1}) {
		t.Errorf("got %v, %v", names, changes)
	}
}

func TestNoBoxesOverlapInAnyGraph(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		nodes := 2 + random.IntN(12)
		var links [][2]int
		for range random.IntN(30) {
			from := random.IntN(nodes)
			links = append(links, [2]int{from, (from + 1 + random.IntN(nodes-1)) % nodes})
		}
		for _, column := range layOut(nodes, links).columns {
			for i := 1; i < len(column); i++ {
				if a, b := column[i-1], column[i]; b.Y-a.Y < (a.height+b.height)/2-1e-6 {
					t.Fatalf("with the links %v, %+v overlaps %+v", links, a, b)
				}
			}
		}
	}
}
