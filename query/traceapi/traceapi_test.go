package traceapi_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/vagus/vagus/agent/otlpjson"
	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/servicemap"
	"github.com/vagus/vagus/query/traceapi"
)

func serve(t *testing.T, spans ...otlp.Span) http.Handler {
	stores, mux := querytest.NewStores(t, spans...), http.NewServeMux()
	traceapi.API{Traces: stores.Traces, Map: servicemap.Reader{Traces: stores.Traces, Metrics: stores.Metrics}}.Register(mux)
	return mux
}

func shop() []otlp.Span {
	return querytest.Spans(
		querytest.Span{ID: 1, Service: "web", Name: "GET", End: 100, Links: []otlp.Link{{TraceID: querytest.TraceID(2), SpanID: 9}}},
		querytest.Span{ID: 2, Parent: 1, Service: "cart", Name: "read", Start: 10, End: 40, Failed: true, Attributes: otlp.Attributes{otlp.Int("rows", 3)},
			Events: []otlp.Event{{Time: uint64(querytest.Epoch().UnixNano()) + 15e6, Name: []byte("retry")}}},
	)
}

func TestReplies(t *testing.T) {
	api := serve(t, shop()...)
	const summary = `{"trace_id":"00000000000000000000000000000001","root_service":"web","root_operation":"GET","start":"2026-03-01T12:00:00Z","duration_ms":100,"spans":2,"error_spans":1,"partial":false`
	for target, want := range map[string]struct {
		status int
		text   string
	}{
		"traces/1?detail=none":       {200, summary + `,"reason":"all","kept_because":"sampling is off","weight":1,"truncated":false,"warnings":[],"tree":[]}`},
		"traces/1?detail=outline":    {200, `"offset_ms":10,"duration_ms":30,"error":true,"critical":true}]`},
		"traces/1":                   {200, `"links":[{"trace_id":"00000000000000000000000000000002","span_id":"0000000000000009"}]`},
		"traces/1/spans/2":           {200, `"attributes":[{"key":"rows","value":"3"}],"resource":[{"key":"service.name","value":"cart"}],"events":[{"name":"retry","offset_ms":5}]`},
		"traces/1/critical-path":     {200, `[{"service":"web","operation":"GET","self_ms":70},{"service":"cart","operation":"read","self_ms":30}]`},
		"traces?since=all":           {200, `{"traces":[` + summary + `}],"limited":false}`},
		"traces?since=all&limit=1":   {200, `"limited":true`},
		"traces":                     {200, `{"traces":[],`},
		"why?service=web&since=all":  {200, `"findings":[]`},
		"map?since=all":              {200, `"edges":[{"from":{"name":"web","kind":"service"},"to":{"name":"cart","kind":"service"},"calls":1,"errors":1,`},
		"map":                        {200, `{"nodes":[],"edges":[]}`},
		"traces/2":                   {404, "may be pending"},
		"traces/1/spans/3":           {404, "no span"},
		"traces/1?detail=some":       {400, "detail"},
		"traces?q=%7B":               {400, "column 2"},
		"traces?since=soon":          {400, "since"},
		"traces?limit=-1":            {400, "limit"},
		"why?service=none&since=all": {404, "there are: cart, web"},
	} {
		if got := querytest.Get(t, api, "/api/v1/"+target, want.status); !strings.Contains(got, want.text) {
			t.Errorf("%s: got %s", target, got)
		}
	}
}

func TestAnotherTenantSeesNothing(t *testing.T) {
	api := (&access.Gate{}).Require(access.Read, serve(t, shop()...))
	querytest.Get(t, api, "http://localhost/api/v1/traces/1", http.StatusNotFound, access.TenantHeader, "other")
	if got := querytest.Get(t, api, "http://localhost/api/v1/traces?since=all", http.StatusOK, access.TenantHeader, "other"); !strings.Contains(got, `"traces":[]`) {
		t.Error(got)
	}
}

func TestTheDownloadReadsBackWithoutLoss(t *testing.T) {
	spans := shop()
	spans[1].TraceState, spans[1].StatusMessage, spans[1].Flags, spans[1].Dropped = []byte("ot=th:8"), []byte("boom"), 0x101, otlp.Dropped{Attributes: 1, Events: 2, Links: 3}
	download := querytest.Get(t, serve(t, spans...), "/api/v1/traces/1/otlp", http.StatusOK)
	request, err := otlpjson.Traces([]byte(download))
	if err != nil {
		t.Fatal(err)
	}
	again, err := new(otlp.Decoder).Decode(request)
	for i := range again {
		again[i].Raw = nil
	}
	if err != nil || string(otlp.Encode(again)) != string(otlp.Encode(spans)) {
		t.Errorf("%v: the spans changed on their way through %s", err, download)
	}
}
