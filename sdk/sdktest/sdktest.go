// Package sdktest starts an SDK that keeps its telemetry in memory and talks to no
// server, for testing instrumented code.
package sdktest

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/vagus/vagus/sdk"
)

// Recorder is an SDK and what it has exported.
type Recorder struct {
	*sdk.SDK
	spans   *tracetest.InMemoryExporter
	metrics *metricExporter
}

// New starts a Recorder. It leaves the globals alone, and keeps the spans unless cfg has an exporter.
// Service defaults to "test", and Server and PolicyFile to off.
func New(cfg sdk.Config) (*Recorder, error) {
	r := &Recorder{spans: tracetest.NewInMemoryExporter(), metrics: &metricExporter{}}
	cfg.Service, cfg.Server, cfg.PolicyFile = cmp.Or(cfg.Service, "test"), cmp.Or(cfg.Server, sdk.Off), cmp.Or(cfg.PolicyFile, sdk.Off)
	if cfg.SpanExporter == nil {
		cfg.SpanExporter = r.spans
	}
	cfg.MetricExporter, cfg.NoGlobals = r.metrics, true
	var err error
	r.SDK, err = sdk.Start(context.Background(), cfg)
	return r, err
}

// Start is New for a test, and shuts the SDK down when that ends.
func Start(t testing.TB, cfg sdk.Config) *Recorder {
	t.Helper()
	r, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Shutdown(context.Background()) }) // memory takes every export
	return r
}

// Spans returns the spans that have ended since the last call, in that order.
func (r *Recorder) Spans() tracetest.SpanStubs {
	_ = r.TracerProvider().ForceFlush(context.Background()) // memory takes every export
	defer r.spans.Reset()
	return r.spans.GetSpans()
}

// Metrics returns the counters and gauges, and the counts of histograms, by names
// such as "vagus.server.requests{outcome=success,route=GET /}".
func (r *Recorder) Metrics() map[string]float64 {
	_ = r.Flush(context.Background()) // memory takes every export
	r.metrics.mu.Lock()
	defer r.metrics.mu.Unlock()
	return r.metrics.latest
}

// Attribute returns the text of a span's attribute, or "".
func Attribute(span tracetest.SpanStub, key attribute.Key) string {
	for _, pair := range span.Attributes {
		if pair.Key == key {
			return fmt.Sprint(pair.Value.AsInterface())
		}
	}
	return ""
}

type metricExporter struct {
	mu     sync.Mutex
	latest map[string]float64
}

func (*metricExporter) ForceFlush(context.Context) error { return nil }
func (*metricExporter) Shutdown(context.Context) error   { return nil }

func (*metricExporter) Temporality(kind sdkmetric.InstrumentKind) metricdata.Temporality {
	return sdkmetric.DefaultTemporalitySelector(kind)
}

func (*metricExporter) Aggregation(kind sdkmetric.InstrumentKind) sdkmetric.Aggregation {
	return sdkmetric.DefaultAggregationSelector(kind)
}

func (e *metricExporter) Export(_ context.Context, all *metricdata.ResourceMetrics) error {
	values := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, metric := range scope.Metrics {
			collect[int64](values, metric)
			collect[float64](values, metric)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = values
	return nil
}

func collect[N int64 | float64](values map[string]float64, metric metricdata.Metrics) {
	name := func(attributes attribute.Set) string {
		return strings.TrimSuffix(metric.Name+"{"+attributes.Encoded(attribute.DefaultEncoder())+"}", "{}")
	}
	var points []metricdata.DataPoint[N]
	switch data := metric.Data.(type) {
	case metricdata.Sum[N]:
		points = data.DataPoints
	case metricdata.Gauge[N]:
		points = data.DataPoints
	case metricdata.Histogram[N]:
		for _, point := range data.DataPoints {
			values[name(point.Attributes)] = float64(point.Count)
		}
	}
	for _, point := range points {
		values[name(point.Attributes)] = float64(point.Value)
	}
}
