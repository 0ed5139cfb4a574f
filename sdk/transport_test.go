package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
	"github.com/vagus/vagus/sdk/retry"
	"github.com/vagus/vagus/sdk/sdktest"
	"github.com/vagus/vagus/sdk/timeout"
)

func mapOf(pairs ...string) propagation.MapCarrier {
	carrier := propagation.MapCarrier{}
	for pair := range slices.Chunk(pairs, 2) {
		carrier[pair[0]] = pair[1]
	}
	return carrier
}

// inMemory is a network on which every host is this handler, so that time can be fake.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	m.ServeHTTP(w, r.Clone(context.Background()))
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func fetch(ctx context.Context, transport http.RoundTripper, request, body string) (int, error) {
	method, url, _ := strings.Cut(request, " ")
	r, _ := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	response, err := transport.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// forward is a service that calls url and fails if that does.
func forward(v *sdktest.Recorder, url string, next http.Handler) http.Handler {
	return v.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, err := fetch(r.Context(), v.Transport(inMemory{next}), "GET "+url, ""); err != nil || status != http.StatusOK {
			http.Error(w, "sorry", http.StatusInternalServerError)
		}
	}))
}

func TestTraceMarkAndDegradationTravel(t *testing.T) {
	front := sdktest.Start(t, sdk.Config{Route: func(*http.Request) string { return "/pay" }, Priorities: map[string]guard.Priority{"GET /pay": guard.Critical}})
	back := sdktest.Start(t, sdk.Config{Internal: true})
	back.Switches().Set("reviews", true)
	var priority guard.Priority
	w := serve(forward(front, "http://back.test/", back.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		priority = sdk.PriorityOf(r.Context())
		back.Switches().On(r.Context(), "reviews")
	}))), "GET /pay")
	spans, below := front.Spans(), back.Spans()[0]
	if below.Parent.SpanID() != spans[0].SpanContext.SpanID() || spans[0].Parent.SpanID() != spans[1].SpanContext.SpanID() {
		t.Error("the spans do not form a chain")
	}
	if priority != guard.Critical || w.Header().Get(sdk.HeaderDegraded) != "reviews" || w.Header().Get(sdk.HeaderService) != "" {
		t.Errorf("got %v and %v", priority, w.Header())
	}
}

func TestFailureThatARefusalCausedIsMarkedAllTheWayUp(t *testing.T) {
	front, middle := sdktest.Start(t, sdk.Config{}), sdktest.Start(t, sdk.Config{Internal: true})
	back := sdktest.Start(t, sdk.Config{Guard: true, Check: func(string, string) error { return &guard.Refusal{Reason: guard.RateLimit} }})
	serve(forward(front, "http://middle.test/", forward(middle, "http://back.test/", back.Handler(http.HandlerFunc(nothing)))), "GET /")
	spans := slices.Concat(front.Spans(), middle.Spans(), back.Spans())
	for _, span := range spans {
		if got := sdktest.Attribute(span, sdk.AttributeRefused); got != "rate_limit" || len(spans) != 5 {
			t.Errorf("a %v span of %d has %q", span.SpanKind, len(spans), got)
		}
	}
}

func TestWhatEachHostIsSent(t *testing.T) {
	v := sdktest.Start(t, sdk.Config{Internal: true, Secret: "s", B3: true, Dependencies: map[string]sdk.DependencyConfig{
		"https://Pay.test/": {ThirdParty: true}, "edge.test:8080": {SendSecret: true},
	}})
	for url, want := range map[string]string{
		"https://pay.test:443/": "traceparent b3",
		"http://PAY.test:8443/": "traceparent b3",
		"http://edge.test:8080": "traceparent b3 tracestate baggage Vagus-Timeout Vagus-Secret",
		"http://other.test/":    "traceparent b3 tracestate baggage Vagus-Timeout",
	} {
		var got []string
		transport := v.Transport(inMemory{http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for _, name := range []string{"traceparent", "b3", "tracestate", "baggage", sdk.HeaderTimeout, sdk.HeaderSecret, sdk.HeaderLoadTest} {
				if r.Header.Get(name) != "" {
					got = append(got, name)
				}
			}
		})})
		serve(v.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
			defer cancel()
			out, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			out.Header = r.Header // as a proxy does
			response, _ := transport.RoundTrip(out)
			response.Body.Close()
		})), "GET /", "traceparent", parent, "tracestate", "vagus=p:1", "baggage", "user=1", sdk.HeaderSecret, "s", sdk.HeaderLoadTest, "1")
		if strings.Join(got, " ") != want {
			t.Errorf("%s got %v", url, got)
		}
	}
}

func TestRetriesAreOptInAndOnlyForWhatIsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := sdktest.Start(t, sdk.Config{Dependencies: map[string]sdk.DependencyConfig{"a.test": {Retry: &retry.Config{}}}})
		for request, want := range map[string]string{
			"PUT http://a.test/503": "xxx", "POST http://a.test/503": "x", "GET http://a.test/500": "x", "GET http://a.test/404": "x", "GET http://b.test/503": "x",
		} {
			var bodies strings.Builder
			start := time.Now()
			status, err := fetch(t.Context(), v.Transport(inMemory{http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(&bodies, r.Body)
				var status int
				_, _ = fmt.Sscanf(r.URL.Path, "/%d", &status)
				w.Header().Set("Retry-After", "2")
				w.WriteHeader(status)
			})}), request, "x")
			if err != nil || !strings.HasSuffix(request, fmt.Sprint(status)) || bodies.String() != want || time.Since(start) < time.Duration(len(want)-1)*2*time.Second {
				t.Errorf("%s: %d, %v, %q in %v", request, status, err, &bodies, time.Since(start))
			}
		}
	})
}

func TestDeadlineIsPassedDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		front := sdktest.Start(t, sdk.Config{Dependencies: map[string]sdk.DependencyConfig{"": {Timeout: &timeout.Config{Max: time.Second}}}})
		back := sdktest.Start(t, sdk.Config{Guard: true, Internal: true})
		start := time.Now()
		_, _ = fetch(t.Context(), front.Transport(inMemory{back.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
		}))}), "GET http://back.test/", "")
		if got := back.Metrics()["vagus.server.requests{outcome=timeout,route=other}"]; time.Since(start) != time.Second || got != 1 {
			t.Errorf("it took %v, and %v timed out", time.Since(start), got)
		}
	})
}

func TestBreakerForEachHostShowsInErrorsSpansAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := sdktest.Start(t, sdk.Config{Guard: true})
		transport := v.Transport(inMemory{http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })})
		var err error
		for i := 0; err == nil && i < 100; i++ {
			time.Sleep(100 * time.Millisecond)
			_, err = fetch(t.Context(), transport, "GET http://bad.test/", "")
		}
		spans, metrics := v.Spans(), v.Metrics()
		tripped, refused := spans[len(spans)-2], spans[len(spans)-1]
		if !errors.Is(err, guard.BreakerOpen) || len(tripped.Events) != 1 || sdktest.Attribute(refused, sdk.AttributeRefused) != "breaker_open" {
			t.Errorf("got %v, %v and %v", err, tripped.Events, refused.Attributes)
		}
		if metrics["vagus.breaker.changes{dependency=bad.test,to=open}"] != 1 || metrics["vagus.client.refusals{dependency=bad.test,enforced=true,reason=breaker_open}"] != 1 {
			t.Errorf("got %v", metrics)
		}
		if _, err := fetch(t.Context(), transport, "GET http://good.test/", ""); err != nil {
			t.Errorf("another host got %v", err)
		}
	})
}

func TestSlowDependencyFillsItsBulkheadNotTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := sdktest.Start(t, sdk.Config{Guard: true, Limit: limit.AdaptiveConfig{Max: 2}, Dependencies: map[string]sdk.DependencyConfig{"slow": {Bulkhead: 5}}})
		h := v.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := v.Do(r.Context(), sdk.Call{Dependency: r.URL.Path[1:]}, func(ctx context.Context) error { return guard.Sleep(ctx, time.Second) }); err != nil {
				sdk.Error(w, err)
			}
		}))
		for range 5 {
			go serve(h, "GET /slow")
			synctest.Wait()
		}
		if full, other := serve(h, "GET /slow"), serve(h, "GET /other"); full.Header().Get(sdk.HeaderRefused) != "bulkhead" || other.Code != http.StatusOK {
			t.Errorf("got %v and %d", full.Header(), other.Code)
		}
		synctest.Wait()
		if metrics := v.Metrics(); metrics["vagus.server.in_flight"] != 0 || metrics["vagus.client.in_flight{dependency=slow}"] != 0 {
			t.Errorf("slots leaked: %v", metrics)
		}
	})
}
