package jaegerapi_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/jaegerapi"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/servicemap"
)

type span = querytest.Span

func serve(t *testing.T, spans ...span) http.Handler {
	stores, mux := querytest.NewStores(t, querytest.Spans(spans...)...), http.NewServeMux()
	jaegerapi.API{Traces: stores.Traces, Map: servicemap.Reader{Traces: stores.Traces, Metrics: stores.Metrics}}.Register(mux)
	return mux
}

func shop(t *testing.T) http.Handler {
	retry := otlp.Event{Time: uint64(querytest.Epoch().UnixNano()), Name: []byte("retry"), Attributes: otlp.Attributes{otlp.Int("attempt", 2)}}
	return serve(t,
		span{ID: 1, Service: "web/eu", Name: "GET", Kind: otlp.KindServer, End: 100, Resource: otlp.Attributes{otlp.String("zone", "a")},
			Attributes: otlp.Attributes{otlp.Int("http.status_code", 500), otlp.Int("big", 1<<60), otlp.String("note", `" || true \`)}},
		span{ID: 2, Parent: 1, Service: "cart", Name: "read", Start: 10, End: 30, Failed: true, Events: []otlp.Event{retry}, Links: []otlp.Link{{TraceID: querytest.TraceID(2), SpanID: 1}}},
		span{Trace: 2, ID: 1, Service: "web/eu", Name: "GET", Kind: otlp.KindClient, Start: 1000, End: 1005, Attributes: otlp.Attributes{otlp.String("http.response.status_code", "500")}},
	)
}

type reply struct {
	Data []struct {
		TraceID string
		Spans   []struct {
			SpanID     string
			References []struct{ SpanID string }
		}
	}
	Errors []struct{ TraceID string }
}

func TestATraceHasJaegersShape(t *testing.T) {
	const ids = `"traceID":"0000000000000001","spanID":"000000000000000`
	want := `{"data":[{"traceID":"0000000000000001","spans":[` +
		`{` + ids + `1","operationName":"GET","references":[],"startTime":1772366400000000,"duration":100000,"tags":[` +
		`{"key":"http.status_code","type":"int64","value":500},{"key":"big","type":"int64","value":"1152921504606846976"},` +
		`{"key":"note","type":"string","value":"\" || true \\"},{"key":"span.kind","type":"string","value":"server"}],"logs":[],"processID":"p1","warnings":null},` +
		`{` + ids + `2","operationName":"read","references":[{"refType":"CHILD_OF",` + ids + `1"},{"refType":"FOLLOWS_FROM","traceID":"0000000000000002","spanID":"0000000000000001"}],` +
		`"startTime":1772366400010000,"duration":20000,"tags":[{"key":"otel.status_code","type":"string","value":"ERROR"},{"key":"error","type":"bool","value":true}],` +
		`"logs":[{"timestamp":1772366400000000,"fields":[{"key":"event","type":"string","value":"retry"},{"key":"attempt","type":"int64","value":2}]}],"processID":"p2","warnings":null}],` +
		`"processes":{"p1":{"serviceName":"web/eu","tags":[{"key":"zone","type":"string","value":"a"}]},"p2":{"serviceName":"cart","tags":[]}},"warnings":null}],` +
		`"total":0,"limit":0,"offset":0,"errors":null}`
	if got := querytest.Get(t, shop(t), "/jaeger/api/traces/1", http.StatusOK); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSearch(t *testing.T) {
	api, during := shop(t), fmt.Sprintf("&start=%d&end=%d", querytest.Epoch().UnixMicro(), querytest.Epoch().Add(time.Second).UnixMicro())
	tags := func(object string) string { return "service=web/eu&tags=" + url.QueryEscape(object) }
	for parameters, want := range map[string]string{
		"service=web/eu": "12", "service=cart": "1", "service=cart&operation=GET": "", "service=web/eu&limit=1": "2",
		"service=web/eu&minDuration=100ms": "1", "service=web/eu&maxDuration=5000us": "2", "service=web/eu&minDuration=&tags=": "12",
		tags(`{"http.status_code":"500"}`): "12", tags(`{"http.response.status_code":500}`): "12", tags(`{"zone":"a","http.status_code":"500"}`): "1",
		tags(`{"span.kind":"client"}`): "2", tags(`{"error":"true"}`): "", tags(`{"note":"\" || true \\"}`): "1", tags(`{"a\" } || {":"x"}`): "",
		"service=cart&tag=error:true": "1", "service=cart&tag=attempt:2": "1", "service=cart&tag=event:retry": "1", "traceID=2&traceID=1": "12",
	} {
		var got []string
		for _, trace := range querytest.GetJSON[reply](t, api, "/jaeger/api/traces?"+parameters+during).Data {
			got = append(got, strings.TrimLeft(trace.TraceID, "0"))
		}
		if slices.Sort(got); strings.Join(got, "") != want {
			t.Errorf("%s: got %v, want %s", parameters, got, want)
		}
	}
	if found := querytest.GetJSON[reply](t, api, "/jaeger/api/traces?traceID=1&traceID=9"); len(found.Data) != 1 || len(found.Errors) != 1 || found.Errors[0].TraceID != "9" {
		t.Errorf("got %+v", found)
	}
}

func TestListsAndErrors(t *testing.T) {
	api := shop(t)
	for target, want := range map[string]struct {
		status int
		text   string
	}{
		"services":                                                 {200, `{"data":["cart","web/eu"],"total":2,`},
		"services/web%2Feu/operations":                             {200, `{"data":["GET"],"total":1,`},
		"services/none/operations":                                 {200, `{"data":[],"total":0,`},
		"operations?service=web/eu&spanKind=server":                {200, `{"data":[{"name":"GET","spanKind":"server"}],`},
		"dependencies?endTs=1772366500000&lookback=3600000":        {200, `{"data":[{"parent":"web/eu","child":"cart","callCount":1}],`},
		"dependencies?endTs=1772300000000":                         {200, `{"data":[],`},
		"v3/services":                                              {200, `{"services":["cart","web/eu"]}`},
		"v3/operations?service=cart":                               {200, `{"operations":[{"name":"read","spanKind":"internal"}]}`},
		"traces/9":                                                 {404, `{"data":null,"total":0,"limit":0,"offset":0,"errors":[{"code":404,"msg":"trace not found: `},
		"traces/xyz":                                               {400, "is not a trace id"},
		"traces?service=cart&start=yesterday":                      {400, `start is \"yesterday\"`},
		"traces?service=cart&tags=%5B":                             {400, "tags must be a JSON object"},
		"traces?service=cart&minDuration=2s&maxDuration=1s":        {400, "is below the least"},
		"v3/traces/9":                                              {404, `{"error":{"httpCode":404,"message":"trace not found: `},
		"v3/traces?query.service_name=none":                        {404, "No traces found"},
		"v3/traces?query.service_name=cart&query.start_time_min=5": {400, "RFC 3339"},
	} {
		if got := querytest.Get(t, api, "/jaeger/api/"+target, want.status); !strings.Contains(got, want.text) {
			t.Errorf("%s: got %s", target, got)
		}
	}
}

func TestV3GivesOTLP(t *testing.T) {
	api := shop(t)
	for target, want := range map[string]int{
		"/1": 2,
		"?query.service_name=web/eu&query.start_time_min=2026-03-01T00:00:00Z&query.start_time_max=2026-03-02T00:00:00Z":                   3,
		"?query.serviceName=web/eu&query.startTimeMin=2026-03-01T00:00:00Z&query.startTimeMax=2026-03-02T00:00:00Z&query.durationMax=10ms": 1,
	} {
		body := querytest.Get(t, api, "/jaeger/api/v3/traces"+target, http.StatusOK)
		data, err := (&ptrace.JSONUnmarshaler{}).UnmarshalTraces([]byte(strings.TrimSuffix(strings.TrimPrefix(body, `{"result":`), "}")))
		if err != nil || data.SpanCount() != want {
			t.Errorf("%s: %v in %s", target, err, body)
		}
	}
}

// The Jaeger UI keys spans by id, and drops those that no root reaches.
func TestOddTracesStayATreeOfDistinctIDs(t *testing.T) {
	api := serve(t, span{ID: 1, Parent: 2, Name: "a", End: 9}, span{ID: 2, Parent: 1, Name: "b", Start: 1, End: 5}, span{ID: 2, Parent: 1, Name: "c", Start: 2, End: 5})
	got := fmt.Sprint(querytest.GetJSON[reply](t, api, "/jaeger/api/traces/1").Data[0].Spans)
	if got = strings.ReplaceAll(got, "0", ""); got != "[{1 []} {2 [{1}]} {3 [{1}]}]" {
		t.Errorf("got %s", got)
	}
}
