package collector_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/otlp/otlptest"
	"github.com/vagus/vagus/internal/pipelinetest"
	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/traces"
)

// site sends one-span traces to a pipeline.
type site struct {
	*pipelinetest.Pipeline
	t    *testing.T
	shop *otlp.Scope
	sent int
}

func runSite(t *testing.T, test func(*site), edits ...func(*config.Config)) {
	synctest.Test(t, func(t *testing.T) {
		test(&site{Pipeline: pipelinetest.Start(t, edits...), t: t, shop: otlptest.Service("shop")})
	})
}

func tenASecond(c *config.Config) { c.Sampling.TracesPerSecond = 10 }

func (s *site) root() otlp.Span {
	s.sent++
	return otlptest.Root(s.shop, s.sent, "GET /", time.Now(), 10*time.Millisecond)
}

// unlucky returns the root of a trace that no busy site keeps for its id.
func (s *site) unlucky() otlp.Span {
	root := s.root()
	root.TraceID[9], root.TraceID[10] = 0, 0
	return root
}

// load sends traces for some seconds, changed by edit if it is set.
func (s *site) load(seconds, perSecond int, edit func(*otlp.Span)) (spans []otlp.Span) {
	for range seconds {
		for range perSecond {
			if spans = append(spans, s.root()); edit != nil {
				edit(&spans[len(spans)-1])
			}
		}
		s.Send(spans[len(spans)-perSecond:]...)
		time.Sleep(time.Second)
	}
	s.Drain()
	return spans
}

// tally returns how many of the traces were kept, and how many their weights stand for.
func (s *site) tally(spans []otlp.Span) (kept int, weight float64) {
	wanted := map[otlp.TraceID]bool{}
	for _, span := range spans {
		wanted[span.TraceID] = true
	}
	for trace, err := range s.Traces.Search(s.t.Context(), s.From.Tenant, store.Filter{}) {
		if s.Must(err); wanted[trace.ID] {
			kept, weight = kept+1, weight+trace.Verdict.Threshold.Weight()
		}
	}
	return kept, weight
}

func (s *site) want(span otlp.Span, reason sampling.Reason, spans int) *store.Trace {
	s.t.Helper()
	trace := s.Trace(span.TraceID)
	if trace == nil {
		trace = &store.Trace{}
	}
	if got := len(otlptest.Canonical(trace.Spans)); trace.Verdict.Reason != reason || got != spans {
		s.t.Errorf("the trace of %q has %d spans and the reason %q, want %d and %q", span.Name, got, trace.Verdict.Reason, spans, reason)
	}
	return trace
}

func within(got, want, share float64) bool { return math.Abs(got-want) <= want*share }

func TestSmallSiteKeepsEverything(t *testing.T) {
	runSite(t, func(s *site) {
		var spans []otlp.Span
		for range 8 { // 120 traces a second, batched as an SDK does
			spans = append(spans, s.load(1, 600, nil)...)
			time.Sleep(4 * time.Second)
		}
		if kept, _ := s.tally(spans); kept != len(spans) {
			t.Errorf("kept %d of %d", kept, len(spans))
		}
	})
}

func TestBusySiteKeepsItsRateWithFairWeights(t *testing.T) {
	runSite(t, func(s *site) {
		s.load(25, 1000, nil)
		spans := s.load(20, 1000, nil)
		kept, weight := s.tally(spans)
		if !within(float64(kept), 20*50, 0.2) || !within(weight, float64(len(spans)), 0.1) {
			t.Errorf("of %d traces, %d were kept, which stand for %.0f", len(spans), kept, weight)
		}
		time.Sleep(sampling.Lookback + 2*time.Second)
		if dropped := s.Stats.Sum("vagus_dropped_total", "sampled_out"); dropped < float64(len(spans)-kept) {
			t.Errorf("only %v spans were counted as sampled out", dropped)
		}
	}, func(c *config.Config) { c.Sampling.TracesPerSecond = 50 })
}

func TestErrorsSlowAndRareTracesAreKeptWhole(t *testing.T) {
	runSite(t, func(s *site) {
		s.load(5, 300, nil)
		failed, slow, rare, plain := otlptest.Failed(s.unlucky()), s.unlucky(), s.unlucky(), s.unlucky()
		slow.Start -= uint64(time.Second)
		rare.Name = []byte("DELETE /account")
		for _, root := range []otlp.Span{failed, slow, rare, plain} {
			early := otlptest.Child(root, 2, "GET /")
			early.Start = plain.Start
			s.Send(early)
		}
		s.load(29, 300, nil)
		s.Send(failed, slow, rare, plain)

		time.Sleep(5 * time.Second)
		for reason, root := range map[sampling.Reason]otlp.Span{sampling.Error: failed, sampling.Slow: slow, sampling.Rare: rare} {
			if trace := s.want(root, reason, 2); trace.Verdict.Threshold != 0 {
				t.Errorf("a trace kept as %s has the weight %v", reason, trace.Verdict.Threshold.Weight())
			}
		}
		s.want(plain, 0, 0)
	}, tenASecond)
}

func TestLookbackSurvivesACrash(t *testing.T) {
	for seed := range uint64(4) {
		runSite(t, func(s *site) {
			s.load(5, 300, nil)
			root := otlptest.Failed(s.unlucky())
			s.Send(otlptest.Child(root, 2, "GET /"))
			s.load(10, 300, nil)
			s.Send(root)
			time.Sleep(time.Duration(seed) * 7 * time.Second)
			s.Crash(rand.New(rand.NewPCG(seed, 0)))
			time.Sleep(35 * time.Second)
			s.want(root, sampling.Error, 2)
		}, tenASecond)
	}
}

func TestLateSpansFollowTheVerdictAfterARestart(t *testing.T) {
	runSite(t, func(s *site) {
		s.load(5, 300, nil)
		kept, dropped := otlptest.Failed(s.unlucky()), s.unlucky()
		s.Send(kept, dropped)
		s.load(2, 300, nil)
		time.Sleep(3 * time.Minute) // the threshold falls to zero
		s.Restart(time.Second)
		fresh := s.unlucky()
		s.load(1, 40, nil)
		s.Send(otlptest.Child(kept, 2, "GET /"), otlptest.Child(dropped, 2, "GET /"), fresh)
		s.Drain()
		s.want(kept, sampling.Error, 2)
		s.want(dropped, 0, 0)
		s.want(fresh, sampling.Ordinary, 1)
	}, tenASecond)
}

func TestErrorAfterDropIsKeptAndPartial(t *testing.T) {
	runSite(t, func(s *site) {
		s.load(5, 300, nil)
		root := otlptest.Failed(s.unlucky())
		s.Send(otlptest.Child(root, 2, "GET /"))
		time.Sleep(time.Minute)
		timely := otlptest.Failed(s.unlucky())
		s.Send(root, timely)
		s.Drain()
		if !traces.Assemble(s.want(root, sampling.Error, 1), time.Now()).Partial() {
			t.Error("a trace that lost a span is not marked")
		}
		if traces.Assemble(s.want(timely, sampling.Error, 1), time.Now()).Partial() {
			t.Error("a whole trace is marked")
		}
	}, tenASecond)
}

func TestErrorsAreSampledOnlyPastAThousandASecond(t *testing.T) {
	runSite(t, func(s *site) {
		fail := func(span *otlp.Span) { span.Status = otlp.StatusError }
		promised := s.load(25, 1000, fail)
		if kept, weight := s.tally(promised); kept != len(promised) || weight != float64(kept) {
			t.Errorf("kept %d of %d, with a weight of %v", kept, len(promised), weight)
		}
		storm := s.load(4, 8000, fail)
		if kept, weight := s.tally(storm); kept > len(storm)*3/4 || !within(weight, float64(len(storm)), 0.03) {
			t.Errorf("in a storm, kept %d of %d, which stand for %v", kept, len(storm), weight)
		}
	})
}

func TestRefusalsHaveARateOfTheirOwn(t *testing.T) {
	runSite(t, func(s *site) {
		refused := s.load(20, 500, func(span *otlp.Span) {
			span.Status, span.Attributes = otlp.StatusError, otlp.Attributes{otlp.String(otlp.KeyRefused, "limit")}
		})
		if kept, _ := s.tally(refused); kept == 0 || kept > len(refused)/5 {
			t.Errorf("kept %d of %d", kept, len(refused))
		}
	}, tenASecond)
}

func TestRules(t *testing.T) {
	runSite(t, func(s *site) {
		probe := func() otlp.Span {
			root := s.root()
			root.Name = []byte("GET /healthz")
			return root
		}
		together, apart, failing := probe(), probe(), probe()
		s.Send(otlptest.Child(together, 2, "ping"), together, otlptest.Child(apart, 2, "ping"), failing)
		s.Send(apart, otlptest.Failed(otlptest.Child(failing, 2, "ping")))
		s.load(5, 300, nil)
		gold := s.unlucky()
		gold.Attributes = otlp.Attributes{otlp.String("tier", "gold-plus"), otlp.Int("http.status_code", 402)}
		s.Send(gold)
		time.Sleep(35 * time.Second)

		s.want(together, 0, 0)
		s.want(apart, sampling.DropRule, 2) // readers hide it
		s.want(failing, sampling.Error, 2)
		s.want(gold, sampling.KeepRule, 1)
	}, tenASecond, func(c *config.Config) {
		c.Sampling.Rules = []config.SamplingRule{
			{Action: config.ActionDrop, Service: "shop", Route: "/healthz"},
			{Action: config.ActionKeep, Attributes: map[string]string{"tier": "gold*", otlp.KeyHTTPStatus: "402"}},
		}
	})
}

func TestImportIsKeptWholeOnceAndAgainAfterExpiry(t *testing.T) {
	runSite(t, func(s *site) {
		s.From.Source = queue.Import
		file := s.load(1, 2000, nil)
		s.Restart(24 * time.Hour)
		s.Send(file...)
		s.Drain()
		if kept, _ := s.tally(file); kept != len(file) || len(s.want(file[0], sampling.Imported, 1).Spans) != 1 {
			t.Errorf("kept %d of %d, or stored them twice", kept, len(file))
		}
		s.Restart(7 * 24 * time.Hour)
		s.Must(s.Traces.Expire(s.t.Context(), time.Now()))
		s.want(file[0], 0, 0)
		s.Send(file...)
		s.Drain()
		s.want(file[0], sampling.Imported, 1)
	}, tenASecond)
}

func TestEndlessTraceIsCapped(t *testing.T) {
	runSite(t, func(s *site) {
		root, other := s.root(), s.root()
		batch := slices.Repeat([]otlp.Span{otlptest.Child(root, 0, "step")}, 1000)
		for id := range otlp.SpanID(2 * store.MaxTraceSpans) {
			if batch[id%1000].ID = id + 2; id%1000 == 999 {
				s.Send(batch...)
			}
		}
		s.Send(other)
		s.Drain()
		if !s.Trace(root.TraceID).Truncated || s.Stats.Sum("vagus_dropped_total", "trace_too_large") == 0 {
			t.Error("the trace was not marked, or its storing never stopped")
		}
		s.want(other, sampling.All, 1)
	}, func(c *config.Config) { c.Sample = config.SampleAll })
}
