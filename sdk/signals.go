package sdk

import (
	"context"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/vagus/vagus/internal/gate"
	"github.com/vagus/vagus/internal/latency"
	"github.com/vagus/vagus/sdk/breaker"
	"github.com/vagus/vagus/sdk/guard"
)

// signals turns the counts that the guards keep anyway into metrics when they are
// collected, so that a request pays nothing more for being measured.
type signals struct {
	gate           *gate.Gate
	start          time.Time
	spans          spanCounts
	queueWait      atomic.Int64
	schedulerDelay atomic.Int64

	mu   sync.Mutex
	last *collection
}

func newSignals(g *gate.Gate) *signals {
	now := time.Now()
	return &signals{gate: g, start: now, last: &collection{now: now}}
}

// watchScheduler feeds the limiter the time that goroutines wait for a CPU. That is
// where requests queue when the process is busy, unseen by any middleware.
func (s *signals) watchScheduler(ctx context.Context) {
	const fewestSamples = 4
	sample := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	metrics.Read(sample)
	before := slices.Clone(sample[0].Value.Float64Histogram().Counts)
	for guard.Sleep(ctx, 100*time.Millisecond) == nil {
		metrics.Read(sample)
		histogram := sample[0].Value.Float64Histogram()
		var total, slower uint64
		for i, count := range histogram.Counts {
			total += count - before[i]
		}
		var p90 time.Duration
		for i := len(before) - 1; i > 0 && total >= fewestSamples && p90 == 0; i-- {
			if slower += histogram.Counts[i] - before[i]; slower > total/10 {
				p90 = max(time.Duration(histogram.Buckets[i]*1e9), 1)
			}
		}
		copy(before, histogram.Counts)
		s.schedulerDelay.Store(int64(p90))
		s.gate.Limiter.ObserveBacklog(p90)
	}
}

// Produce implements the metric SDK's Producer.
func (s *signals) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &collection{start: s.start, before: s.last.now, now: time.Now(), index: map[string]int{}, known: s.last.counters, counters: map[series]bool{}}
	s.last = c
	server := s.gate.Limiter.Stats()
	c.gauge("vagus.server.in_flight", "", float64(server.InFlight))
	c.gauge("vagus.server.limit", "", float64(server.Limit))
	c.gauge("vagus.server.queued", "", float64(server.Queued))
	c.counter("vagus.server.queue_wait", "s", time.Duration(s.queueWait.Load()).Seconds())
	for route := range s.gate.Routes() {
		c.target("vagus.server", &route.Target, attribute.String("route", route.Name))
	}
	for dependency := range s.gate.Dependencies() {
		c.dependency(dependency)
	}
	c.counter("vagus.sdk.spans.exported", "", float64(s.spans.exported.Load()))
	c.counter("vagus.sdk.spans.dropped", "", float64(s.spans.overflowed.Load()), attribute.String("reason", "queue_full"))
	c.counter("vagus.sdk.spans.dropped", "", float64(s.spans.failed.Load()), attribute.String("reason", "export_failed"))

	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(memory)
	c.gauge("go.memory.used", "By", float64(memory[0].Value.Uint64()-memory[1].Value.Uint64()))
	c.gauge("go.goroutine.count", "", float64(runtime.NumGoroutine()))
	c.gauge("go.processor.limit", "", float64(runtime.GOMAXPROCS(0)))
	c.gauge("vagus.scheduler.delay", "s", time.Duration(s.schedulerDelay.Load()).Seconds())
	if used, known := cpuTime(); known {
		c.counter("process.cpu.time", "s", used.Seconds())
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scopeName}, Metrics: c.metrics}}, nil
}

type series struct {
	name       string
	attributes attribute.Distinct
}

type collection struct {
	start, before, now time.Time
	known, counters    map[series]bool // in the last collection, and in this one
	metrics            []metricdata.Metrics
	index              map[string]int
}

func (c *collection) dependency(d *gate.Dependency) {
	name := attribute.String("dependency", d.Name)
	c.target("vagus.client", &d.Target, name)
	if d.Limiter == nil {
		return
	}
	c.gauge("vagus.client.in_flight", "", float64(d.InFlight.Load()), name)
	c.gauge("vagus.client.limit", "", float64(d.Limiter.Stats().Limit), name)
	c.gauge("vagus.breaker.state", "", float64(d.Breaker.State()), name)
	for state := range d.Changes {
		c.counter("vagus.breaker.changes", "", float64(d.Changes[state].Load()), name, attribute.String("to", breaker.State(state).String()))
	}
}

func (c *collection) target(side string, t *gate.Target, name attribute.KeyValue) {
	for verdict, count := range t.Refusals() {
		c.counter(side+".refusals", "", float64(count), name, attribute.String("reason", string(verdict.Reason)), attribute.Bool("enforced", verdict.Enforced))
	}
	for outcome := range t.Outcomes {
		if count := t.Outcomes[outcome].Load(); count > 0 {
			c.counter(side+".requests", "", float64(count), name, attribute.String("outcome", guard.Outcome(outcome).String()))
		}
	}
	counts := t.Latency.Read()
	if counts.Total() == 0 {
		return
	}
	// One bound for each doubling, from 131 µs to 34 s. Exact percentiles come from the spans.
	point := metricdata.HistogramDataPoint[float64]{
		Attributes: attribute.NewSet(name), StartTime: c.start, Time: c.now,
		Count: counts.Total(), Sum: time.Duration(t.Nanos.Load()).Seconds(), BucketCounts: []uint64{0},
	}
	for bucket, count := range counts {
		if octave := bucket / latency.PerOctave; bucket%latency.PerOctave == 0 && octave >= 7 && octave <= 25 {
			point.Bounds, point.BucketCounts = append(point.Bounds, latency.Lower(bucket).Seconds()), append(point.BucketCounts, 0)
		}
		point.BucketCounts[len(point.Bounds)] += count
	}
	update(c, side+".duration", "s", func(h *metricdata.Histogram[float64]) {
		h.Temporality, h.DataPoints = metricdata.CumulativeTemporality, append(h.DataPoints, point)
	})
}

func (c *collection) point(value float64, attributes []attribute.KeyValue) metricdata.DataPoint[float64] {
	return metricdata.DataPoint[float64]{Attributes: attribute.NewSet(attributes...), StartTime: c.start, Time: c.now, Value: value}
}

func (c *collection) gauge(name, unit string, value float64, attributes ...attribute.KeyValue) {
	update(c, name, unit, func(g *metricdata.Gauge[float64]) { g.DataPoints = append(g.DataPoints, c.point(value, attributes)) })
}

func (c *collection) counter(name, unit string, value float64, attributes ...attribute.KeyValue) {
	point := c.point(value, attributes)
	id := series{name, point.Attributes.Equivalent()}
	c.counters[id] = true
	update(c, name, unit, func(s *metricdata.Sum[float64]) {
		if !c.known[id] && value > 0 { // without a zero before it, rate() would miss a series' first refusals
			zero := point
			zero.Time, zero.Value = c.before, 0
			s.DataPoints = append(s.DataPoints, zero)
		}
		s.Temporality, s.IsMonotonic, s.DataPoints = metricdata.CumulativeTemporality, true, append(s.DataPoints, point)
	})
}

func update[T metricdata.Aggregation](c *collection, name, unit string, change func(*T)) {
	i, ok := c.index[name]
	if !ok {
		i, c.index[name] = len(c.metrics), len(c.metrics)
		c.metrics = append(c.metrics, metricdata.Metrics{Name: name, Unit: unit})
	}
	data, _ := c.metrics[i].Data.(T)
	change(&data)
	c.metrics[i].Data = data
}
