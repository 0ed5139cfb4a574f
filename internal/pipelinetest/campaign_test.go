package pipelinetest

import (
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/otlp/otlptest"
	"github.com/vagus/vagus/internal/timespec"
	"github.com/vagus/vagus/query/metrics"
)

var crashes = flag.Int("crashes", 40, "how many crashes the campaign makes")

const crashesPerSeed = 20

// The pipeline crashes in the middle of its disk writes, losing some that were not synced. Senders retry what
// was not acknowledged, and some that was. Afterwards the counts, a percentile and every error trace must be right.
func TestCrashesLoseNothingAndCountNothingTwice(t *testing.T) {
	for seed := range uint64(*crashes / crashesPerSeed) {
		synctest.Test(t, func(t *testing.T) {
			c := campaign{random: rand.New(rand.NewPCG(seed, 1)), failed: map[otlp.TraceID]bool{}}
			c.Pipeline = Start(t, func(settings *config.Config) { settings.Sampling.TracesPerSecond = 2 })
			for range crashesPerSeed {
				c.sendUntilCrash()
			}
			c.Send(c.held...)
			time.Sleep(40 * time.Second)
			c.check(t, seed)
		})
	}
}

type campaign struct {
	*Pipeline
	random *rand.Rand
	held   []otlp.Span // roots, which follow their children in the next request
	roots  []time.Duration
	failed map[otlp.TraceID]bool
}

func (c *campaign) request() []otlp.Span {
	spans, scope := c.held, otlptest.Service("shop")
	c.held = nil
	for range 1 + c.random.IntN(30) {
		duration := time.Duration(math.Exp(16 + c.random.NormFloat64()))
		root := otlptest.Root(scope, len(c.roots), "GET /", time.Now(), duration)
		if c.random.IntN(10) == 0 {
			root.Status, c.failed[root.TraceID] = otlp.StatusError, true
		}
		spans, c.held, c.roots = append(spans, otlptest.Child(root, 2, "query")), append(c.held, root), append(c.roots, duration)
	}
	return spans
}

func (c *campaign) sendUntilCrash() {
	c.CrashAfter(1+c.random.IntN(150), c.random)
	var request, before []otlp.Span
	for !c.Crashed() {
		request, before = c.request(), request
		if c.Send(request...); c.Crashed() {
			break // the reply came from a process that was dead by then
		}
		request, before = nil, request
		time.Sleep(time.Duration(c.random.Int64N(int64(3 * time.Second))))
	}
	c.Crash(c.random)
	c.Send(request...)
	c.Send(before...)
}

func (c *campaign) check(t *testing.T, seed uint64) {
	c.Drain()
	signals, err := metrics.NewReader(c.Metrics).Services(t.Context(), c.From.Tenant, timespec.Everything())
	c.Must(err)
	slices.Sort(c.roots)
	got, p90 := signals[0], c.roots[(9*len(c.roots)+9)/10-1].Seconds()*1000
	if got.Spans != int64(2*len(c.roots)) || got.Errors != int64(len(c.failed)) || math.Abs(got.P90Ms-p90) > p90/100 {
		t.Errorf("seed %d: got %+v for %d traces, of which %d failed, and a p90 of %v", seed, got, len(c.roots), len(c.failed), p90)
	}
	for id := range c.failed {
		if trace := c.Trace(id); trace == nil || len(otlptest.Canonical(trace.Spans)) != 2 {
			t.Errorf("seed %d: the error trace %s is missing or not whole", seed, id)
		}
	}
	if c.Stats.Sum("vagus_dropped_total", "sampled_out") == 0 || c.Stats.Sum("vagus_resent_records_total") == 0 {
		t.Errorf("seed %d: nothing was sampled out or sent again, so little was tested", seed)
	}
}
