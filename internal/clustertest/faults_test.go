//go:build servers

package clustertest

import (
	"context"
	"flag"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/vagus/vagus/bench/workload"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/store"
)

var (
	seed = flag.Uint64("seed", 1, "decides the spans, the order of the faults and whom they strike")
	// A collector that freezes just before a bulk leaves copies, which readers collapse, so it is not in the default.
	freeze = flag.String("freeze", "aggregator", "the roles that are stopped for longer than their session")
)

// sender sends rounds of traces without a pause, until it is stopped. Like a client
// behind a load balancer, it sends a request that failed to the other agent.
type sender struct {
	requests [][]byte
	// acknowledged counts the spans of the finished rounds.
	acknowledged atomic.Int64
	stopping     atomic.Bool
	done         chan error
}

func startSender(t *testing.T, agents []*node) *sender {
	s := &sender{done: make(chan error, 1)}
	var exports []workload.Export
	for _, agent := range agents {
		exports = append(exports, workload.OverHTTP(agent.otlpHTTP, "application/x-protobuf"))
	}
	var turn atomic.Int64
	export := func(ctx context.Context, request []byte) (bool, error) {
		retry, err := exports[int(turn.Add(1))%len(exports)](ctx, request)
		// Now and then a reply is lost, and the request goes again.
		if err == nil && turn.Load()%20 == 0 {
			return exports[0](ctx, request)
		}
		return retry, err
	}
	go func() {
		var err error
		for round := uint64(0); err == nil && !s.stopping.Load(); round++ {
			const spansPerRound = 2000
			pace := time.After(500 * time.Millisecond)
			requests := workload.Seeded(*seed<<32|round, spansPerRound, time.Now())
			s.requests = append(s.requests, requests...)
			if err = workload.Send(t.Context(), requests, 4, export); err == nil {
				s.acknowledged.Add(int64(must(workload.Survey(requests)).Spans))
			}
			<-pace
		}
		s.done <- err
	}()
	return s
}

func TestFaultsLoseNothingAndDoubleNothing(t *testing.T) {
	// Few ordinary traces are kept, so that most error traces need the second cursor to be whole.
	s := newSite(t, "sampling: {traces_per_second: 20}")
	random := rand.New(rand.NewPCG(*seed, 0))
	nodes := map[string][]*node{}
	for _, role := range []string{"agent", "agent", "collector", "collector", "aggregator", "aggregator", "query"} {
		nodes[role] = append(nodes[role], s.member(role).awaitReady())
	}
	query := nodes["query"][0]
	load := startSender(t, nodes["agent"])
	work := func() { time.Sleep(1500*time.Millisecond + time.Duration(random.Int64N(int64(2*time.Second)))) }

	type fault struct {
		name   string
		strike func()
	}
	var faults []fault
	for _, role := range []string{"agent", "collector", "aggregator", "query", "collector", "aggregator"} {
		faults = append(faults, fault{"kill -9 of one " + role, func() {
			victim := nodes[role][random.IntN(len(nodes[role]))]
			victim.stop(syscall.SIGKILL)
			work()
			victim.launch()
			victim.awaitReady()
		}})
	}
	for _, role := range []string{"collector", "aggregator"} {
		faults = append(faults, fault{"one " + role + " joins and another leaves", func() {
			added := s.member(role).awaitReady()
			work()
			if !nodes[role][0].stop(syscall.SIGTERM) {
				t.Errorf("one %s did not stop cleanly", role)
			}
			nodes[role] = append(nodes[role][1:], added)
		}})
	}
	for role := range strings.SplitSeq(*freeze, ",") {
		faults = append(faults, fault{"one " + role + " freezes past its session", func() {
			victim := nodes[role][random.IntN(2)].process.Process
			must(0, victim.Signal(syscall.SIGSTOP))
			time.Sleep(10 * time.Second)
			must(0, victim.Signal(syscall.SIGCONT))
		}})
	}
	for _, server := range []string{"kafka", "influxdb", "opensearch"} {
		faults = append(faults, fault{"a restart of " + server, func() {
			servers(t, "down", server)
			if work(); server == "opensearch" {
				withoutTraceStore(t, query, load)
			}
			servers(t, "up", server)
		}})
	}
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, f := range faults {
		work()
		t.Log(time.Now().Format(time.TimeOnly), f.name)
		f.strike()
	}
	work()
	load.stopping.Store(true)
	must(0, <-load.done)

	truth := must(workload.Survey(load.requests))
	query.awaitDrained()
	checkCounts(t, query, truth)
	checkTraces(t, s, truth)
	for _, collector := range nodes["collector"] {
		peak := must(must(procfs.NewProc(collector.process.Process.Pid)).NewStatus()).VmHWM
		if t.Logf("a collector's peak memory was %d MB", peak/1e6); peak > 512<<20 {
			t.Error("that is not bounded")
		}
	}
	if letters, err := s.run("dead-letters", "--config", s.settings); err != nil || letters != "0 waiting\n" {
		t.Errorf("dead letters: %s", letters)
	}
}

// withoutTraceStore checks that ingest goes on, metrics stay current, and the backlog shows.
func withoutTraceStore(t *testing.T, query *node, load *sender) {
	goal := load.acknowledged.Load() + 10_000
	eventually(t, "spans to be taken and counted without the trace store", func() bool {
		_, spans := query.services()
		return int64(spans) >= goal
	})
	eventually(t, "the collector's lag to show", func() bool {
		return query.metric(`vagus_queue_lag_records{group="collector"`) > 0 && query.metric(`vagus_queue_lag_seconds{group="collector"`) > 3
	})
	eventually(t, "/readyz to name the trace store", func() bool {
		_, body := fetch(http.MethodGet, query.url("/readyz"))
		return strings.Contains(body, "waiting for Elasticsearch")
	})
}

func checkCounts(t *testing.T, query *node, truth *workload.Truth) {
	rows, spans := query.services()
	if t.Logf("%d spans were sent", truth.Spans); spans != truth.Spans {
		t.Errorf("%d were counted", spans)
	}
	for _, got := range rows {
		sent := truth.Services[got.Service]
		if want := (counts{got.Service, sent.Spans, sent.ErrorSpans, len(sent.Requests)}); got != want {
			t.Errorf("counted %+v, but sent %+v", got, want)
		}
	}
}

// checkTraces waits for the sampler's second cursor, which is half a minute behind.
func checkTraces(t *testing.T, s *site, truth *workload.Truth) {
	traces := s.traceStore()
	describe := func(id otlp.TraceID) string {
		_, pieces := fetch(http.MethodGet, elasticURL+"/"+s.name+"-traces-*/_search?filter_path=hits.hits._source&_source=arrival,spans,kept_for&q=trace_id:"+id.String())
		return pieces
	}
	var failed, stored, partial, doubled int
	for _, trace := range truth.Traces {
		if trace.Failed {
			failed++
		}
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(3 * time.Second) {
		stored, partial, doubled = 0, failed, 0
		for trace, err := range traces.Search(t.Context(), store.DefaultTenant, store.Filter{}) {
			ids := map[otlp.SpanID]bool{}
			for _, span := range must(trace, err).Spans {
				ids[span.ID] = true
			}
			if stored++; len(ids) < len(trace.Spans) {
				doubled++
				t.Log("doubled:", describe(trace.ID))
			}
			if sent := truth.Traces[trace.ID]; sent.Failed && len(ids) == int(sent.Spans) {
				partial--
			}
		}
		if partial == 0 || time.Now().After(deadline) {
			break
		}
	}
	t.Logf("of %d traces, %d failed and %d are stored", len(truth.Traces), failed, stored)
	if partial > 0 || doubled > 0 || failed == 0 || stored == len(truth.Traces) {
		t.Errorf("%d error traces are missing or not whole, and %d traces have a span stored twice", partial, doubled)
	}
}
