package tempoapi_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/tempoapi"
)

func shop(t *testing.T) http.Handler {
	stores, mux := querytest.NewStores(t, querytest.Spans(
		querytest.Span{ID: 1, Service: "web", Name: "GET", End: 100, Attributes: otlp.Attributes{otlp.String("url.path", "/My Cart")}},
		querytest.Span{ID: 2, Parent: 1, Service: "cart", Name: "read", Start: 10, End: 30, Failed: true, Attributes: otlp.Attributes{otlp.Int("rows", 3)}},
		querytest.Span{ID: 3, Parent: 1, Service: "web", Name: "render", Start: 40, End: 50},
	)...), http.NewServeMux()
	tempoapi.API{Traces: stores.Traces}.Register(mux)
	return mux
}

func TestATraceIsProtobufForGrafana(t *testing.T) {
	api := shop(t)
	bare := []byte(querytest.Get(t, api, "/tempo/api/traces/1", http.StatusOK, "Accept", "application/protobuf"))
	var data tracepb.TracesData
	if err := proto.Unmarshal(bare, &data); err != nil || len(data.ResourceSpans) != 2 || len(data.ResourceSpans[0].ScopeSpans[0].Spans) != 2 {
		t.Errorf("got %v, %v", &data, err)
	}
	wrapped := querytest.Get(t, api, "/tempo/api/v2/traces/1", http.StatusOK, "Accept", "application/protobuf")
	if wrapped != string(protowire.AppendBytes([]byte{1<<3 | 2}, bare)) {
		t.Errorf("version 2 is not the trace as field 1: %q", wrapped)
	}
}

func TestReplies(t *testing.T) {
	api, q := shop(t), func(text string) string { return "q=" + url.QueryEscape(text) }
	const set = `{"spans":[{"spanID":"0000000000000002","name":"read","startTimeUnixNano":"1772366400010000000","durationNanos":"20000000",` +
		`"attributes":[{"key":"status","value":{"stringValue":"error"}},{"key":"rows","value":{"intValue":"3"}}]}],"matched":1}`
	const hit, none = `"rootServiceName":"web"`, `{"traces":[],`
	for target, want := range map[string]struct {
		status int
		text   string
	}{
		"echo":        {200, "echo"},
		"traces/1":    {200, `"batches":`},
		"v2/traces/1": {200, `{"trace":{"resourceSpans":`},
		"v2/traces/9": {404, "trace not found"},
		"search?" + q(`{ status = error } | select(span.rows)`): {200, `{"traces":[{"traceID":"00000000000000000000000000000001",` + hit +
			`,"rootTraceName":"GET","startTimeUnixNano":"1772366400000000000","durationMs":100,"spanSet":` + set + `,"spanSets":[` + set + `]}],"metrics":{"completedJobs":1,"totalJobs":1}}`},
		"search?spss=1&" + q(`{(resource.service.name="web" || resource.service.name="x") && name=~"GET|render"}`): {200, `}],"matched":2}`},
		"search?start=1772366400&end=1772366400":                             {200, hit},
		"search?start=1772366401&end=1772366500":                             {200, none},
		"search?tags=" + url.QueryEscape(`service.name=CART url.path="y c"`): {200, hit},
		"search?tags=service.name%3Dweb&minDuration=101ms":                   {200, none},
		"search?maxDuration=99ms&" + q(`{}`):                                 {200, none},
		"search?" + q(`{ a }`):                                               {400, "column 3"},
		"search?limit=many":                                                  {400, "limit"},
		"metrics/query_range?" + q(`{} | rate()`):                            {400, "not supported"},
		"search/tags":    {200, `{"tagNames":["rows","service.name","url.path"]}`},
		"v2/search/tags": {200, `{"scopes":[{"name":"resource","tags":["service.name"]},{"name":"span","tags":["rows","url.path"]},{"name":"intrinsic","tags":["duration",`},
		"v2/search/tags?scope=span&" + q(`{name="read"}`):                  {200, `{"scopes":[{"name":"span","tags":["rows"]}]}`},
		"search/tag/service.name/values":                                   {200, `{"tagValues":["cart","web"]}`},
		"v2/search/tag/span.rows/values":                                   {200, `{"tagValues":[{"type":"int","value":"3"}]}`},
		"v2/search/tag/status/values?limit=1":                              {200, `{"tagValues":[{"type":"keyword","value":"error"}]}`},
		"v2/search/tag/name/values?" + q(`{resource.service.name="cart"}`): {200, `{"tagValues":[{"type":"string","value":"read"}]}`},
		"v2/search/tag/.none/values?" + q(`{ resource.service.name = `):    {200, `{"tagValues":[]}`},
		"v2/search/tag/rows/values":                                        {400, "invalid tag"},
	} {
		if got := querytest.Get(t, api, "/tempo/api/"+target, want.status); !strings.Contains(got, want.text) {
			t.Errorf("%s: got %s", target, got)
		}
	}
}
