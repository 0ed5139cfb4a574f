package gate

import (
	"maps"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/vagus/vagus/internal/latency"
	"github.com/vagus/vagus/internal/steer"
	"github.com/vagus/vagus/sdk/guard"
)

// Target is what a route and a dependency have in common: totals and policy.
type Target struct {
	Name     string
	Latency  latency.Histogram
	Nanos    atomic.Int64
	Outcomes [guard.Refused + 1]atomic.Int64
	InFlight atomic.Int64

	id       steer.ID
	settings atomic.Pointer[settings]

	mu       sync.Mutex
	refusals map[Verdict]int64
}

// Verdict is a kind of refusal.
type Verdict struct {
	Reason   guard.Reason
	Enforced bool
}

// Refusals returns the totals so far.
func (t *Target) Refusals() map[Verdict]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.refusals)
}

// countRefusal and countEnd leave load tests out, as the totals feed real dashboards.
func (t *Target) countRefusal(mark steer.Mark, reason guard.Reason, enforced bool) {
	if mark.Priority == guard.LoadTest {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refusals == nil {
		t.refusals = map[Verdict]int64{}
	}
	t.refusals[Verdict{reason, enforced}]++
}

func (t *Target) countEnd(mark steer.Mark, outcome guard.Outcome, took time.Duration) {
	if mark.Priority == guard.LoadTest {
		return
	}
	t.Latency.Add(took)
	t.Nanos.Add(int64(took))
	t.Outcomes[outcome].Add(1)
}

// settings is policy, resolved for one target.
type settings struct {
	steer.Settings
	rules     *[]steer.Rule // that it was resolved from
	enforce   bool
	advisable bool
	bucket    *rate.Limiter
}

// current returns the target's settings, resolving them again if the rules have changed.
func (t *Target) current(g *Gate, route, dependency string) *settings {
	rules := g.rules.Load()
	if s := t.settings.Load(); s != nil && s.rules == rules {
		return s
	}
	s := &settings{Settings: steer.Resolve(*rules, route, dependency), rules: rules}
	s.enforce = g.cfg.Enforce && (s.Watch == nil || !*s.Watch)
	s.advisable = s.Feedback == nil || *s.Feedback
	if s.Rate != nil {
		s.bucket = rate.NewLimiter(rate.Limit(*s.Rate), int(math.Ceil(*s.Rate)))
	}
	t.settings.Store(s)
	return s
}

// check applies the limits that a person has set, or else the controller's lease.
func (s *settings) check(inFlight int64, m *meter, standing guard.Standing, now time.Duration) *guard.Refusal {
	switch {
	case s.Concurrency != nil && inFlight > int64(*s.Concurrency), s.bucket != nil && !s.bucket.AllowN(instant(now), 1):
		return refuse(guard.Policy)
	case s.Rate == nil && s.Concurrency == nil && s.advisable && !m.lease.Load().allows(standing, now):
		return refuse(guard.Lease)
	}
	return nil
}

func refuse(reason guard.Reason) *guard.Refusal {
	return &guard.Refusal{Reason: reason, RetryAfter: time.Second}
}

// instant turns a reading of the gate's clock into the time that package rate wants.
func instant(now time.Duration) time.Time { return time.Unix(0, int64(now)) }

// lease is a steer.Lease in force. A nil lease allows everything.
type lease struct {
	expires  time.Duration
	fraction float64
	bucket   *rate.Limiter
}

func (l *lease) active(now time.Duration) bool { return l != nil && now < l.expires }

func (l *lease) allows(standing guard.Standing, now time.Duration) bool {
	switch {
	case !l.active(now):
		return true
	case l.bucket == nil:
		return rand.Float64() < l.fraction*math.Pow(4, float64(standing))
	case standing == guard.Ordinary:
		return l.bucket.AllowN(instant(now), 1)
	}
	// The privileged may overdraw the bucket, and the heavy must leave half of it.
	needed := float64(l.bucket.Burst()) / 2
	if standing == guard.Privileged {
		needed *= -2
	}
	return l.bucket.TokensAt(instant(now)) >= needed && l.bucket.ReserveN(instant(now), 1).OK()
}

// meter counts one steer.Key between reports.
type meter struct {
	lease atomic.Pointer[lease]

	mu          sync.Mutex
	flow        steer.Flow
	example     [16]byte
	exampleTook time.Duration
	usedAt      time.Duration
}

// arrive counts an arrival that refusal, unless it is nil, turned away.
func (m *meter) arrive(door string, via steer.ID, refusal *guard.Refusal) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.flow.Arrived++
	if door != "" {
		m.flow.Door = door
	}
	if via != 0 {
		m.flow.Via = via
	}
	if refusal == nil {
		m.flow.InFlight++
		return
	}
	switch refusal.Reason {
	case guard.Lease:
		m.flow.Throttled++
	case guard.Overload, guard.Backlog, guard.Bulkhead, guard.QueueFull, guard.QueueTimeout:
		m.flow.Shed++
	default:
		m.flow.Barred++
	}
}

func (m *meter) end(outcome guard.Outcome, own, total time.Duration, trace [16]byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.flow.InFlight--
	switch outcome {
	case guard.Failure:
		m.flow.Failed++
		if m.example == [16]byte{} {
			m.example = trace
		}
		return
	case guard.Success:
		m.flow.Succeeded++
	case guard.Refused:
		m.flow.Below++
	default:
		m.flow.Abandoned++
	}
	m.flow.OwnSeconds += own.Seconds()
	m.flow.TotalSeconds += total.Seconds()
	if own > m.exampleTook && trace != [16]byte{} {
		m.example, m.exampleTook = trace, own
	}
}
