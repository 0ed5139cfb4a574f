package guards

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/go-kratos/aegis/circuitbreaker/sre"
	"github.com/go-kratos/aegis/ratelimit"
	"github.com/go-kratos/aegis/ratelimit/bbr"
	"github.com/platinummonkey/go-concurrency-limits/core"
	gcl "github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"github.com/sony/gobreaker/v2"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/breaker"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
)

// each runs call on every processor that -cpu allows, and reports the share that it refused.
func each(b *testing.B, name string, call func() (admitted bool)) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		refusals := make(chan int, 1024)
		b.RunParallel(func(pb *testing.PB) {
			refused := 0
			for pb.Next() {
				if !call() {
					refused++
				}
			}
			refusals <- refused
		})
		var refused float64
		for len(refusals) > 0 {
			refused += float64(<-refusals)
		}
		b.ReportMetric(refused/float64(b.N), "refused/op")
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func BenchmarkLimiter(b *testing.B) {
	ours := must(limit.NewAdaptive(limit.AdaptiveConfig{}))
	each(b, "vagus", func() bool {
		permit, err := ours.Acquire()
		permit.Release(guard.Success)
		return err == nil
	})
	// At this rate the limiter times one call in 16. This is its cost when it times them all.
	start := time.Now()
	everyCall := must(limit.NewAdaptive(limit.AdaptiveConfig{Clock: func() time.Duration { return 1000 * time.Since(start) }}))
	each(b, "vagus-timing-every-call", func() bool {
		permit, err := everyCall.Acquire()
		permit.Release(guard.Success)
		return err == nil
	})
	failsafe := adaptivelimiter.NewWithDefaults[any]()
	each(b, "failsafe-go", func() bool {
		permit, ok := failsafe.TryAcquirePermit()
		if ok {
			permit.Record()
		}
		return ok
	})
	vegas := must(limiter.NewDefaultLimiterWithDefaults("", strategy.NewSimpleStrategy(20), gcl.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	each(b, "go-concurrency-limits", func() bool {
		listener, ok := vegas.Acquire(context.Background())
		if ok {
			listener.OnSuccess()
		}
		return ok
	})
	aegis := bbr.NewLimiter()
	each(b, "aegis", func() bool {
		done, err := aegis.Allow()
		if err == nil {
			done(ratelimit.DoneInfo{})
		}
		return err == nil
	})
}

// Each breaker trips at half of the recent calls failing, and none times its calls.
func BenchmarkBreaker(b *testing.B) {
	ours := must(breaker.New(breaker.Config{}))
	each(b, "vagus", func() bool { return ours.Do(func() error { return nil }) == nil })
	sony := gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{ReadyToTrip: func(c gobreaker.Counts) bool { return c.Requests >= 20 && 2*c.TotalFailures >= c.Requests }})
	each(b, "gobreaker", func() bool {
		_, err := sony.Execute(func() (struct{}, error) { return struct{}{}, nil })
		return err == nil
	})
	failsafe := circuitbreaker.NewBuilder[any]().WithFailureThresholdRatio(50, 100).Build()
	each(b, "failsafe-go", func() bool {
		ok := failsafe.TryAcquirePermit()
		failsafe.RecordSuccess()
		return ok
	})
	aegis := sre.NewBreaker()
	each(b, "aegis", func() bool {
		err := aegis.Allow()
		aegis.MarkSuccess()
		return err == nil
	})
}

type discard struct{ header http.Header }

func (d discard) Header() http.Header             { return d.header }
func (discard) Write(p []byte) (int, error)       { return len(p), nil }
func (discard) WriteString(s string) (int, error) { return len(s), nil }
func (discard) WriteHeader(int)                   {}
func (discard) Flush()                            {}

// Both middlewares batch their spans into the same exporter, and measure each request.
// Take "bare" from the others for the time and allocations that they add.
func BenchmarkMiddleware(b *testing.B) {
	b.Setenv("OTEL_METRICS_EXPORTER", "none") // the counts are kept all the same
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	vagus := must(sdk.Start(b.Context(), sdk.Config{Service: "bench", Guard: true, Server: sdk.Off, NoGlobals: true, SpanExporter: tracetest.NewNoopExporter()}))
	defer func() { _ = vagus.Shutdown(context.Background()) }()
	stock := otelhttp.NewHandler(mux, "",
		otelhttp.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter(), sdktrace.WithMaxQueueSize(16384)))),
		otelhttp.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))),
		otelhttp.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})))

	for _, kind := range []string{"root", "child"} {
		for _, contender := range []struct {
			name string
			http.Handler
		}{{"bare", mux}, {"vagus", vagus.Handler(mux)}, {"otelhttp", stock}} {
			b.Run(kind+"/"+contender.name, func(b *testing.B) {
				b.ReportAllocs()
				b.RunParallel(func(pb *testing.PB) {
					w, r := discard{http.Header{}}, httptest.NewRequest(http.MethodGet, "/items/42", nil)
					r.Header.Set("User-Agent", "bench/1.0")
					if kind == "child" {
						r.Header.Set("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
					}
					for pb.Next() {
						contender.ServeHTTP(w, r)
					}
					if reason := w.header.Get(sdk.HeaderRefused); reason != "" {
						b.Errorf("a request was refused: %s", reason)
					}
				})
			})
		}
	}
}
