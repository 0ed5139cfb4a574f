// Package breaker stops calls to a dependency that is failing, and lets them
// back gradually when it recovers.
package breaker

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

// State is what a breaker does with calls.
type State uint8

// The states.
const (
	Closed   State = iota // calls pass
	Open                  // calls are refused
	HalfOpen              // a few calls pass, as probes
)

// String returns "closed", "open" or "half-open".
func (s State) String() string { return [...]string{"closed", "open", "half-open"}[s] }

// An epoch is a state, its flags and a count of changes in one word. A result
// from another epoch is ignored.
type epoch uint64

const (
	stateBits epoch = 3
	ramping   epoch = 4
	forced    epoch = 8
	oneChange epoch = 16

	memory       = time.Minute
	probeSpacing = 100 * time.Millisecond
)

func (e epoch) state() State { return State(e & stateBits) }

// Breaker is a circuit breaker, safe for concurrent use. While it is closed, a
// successful call takes no lock, and reads no clock unless SlowCall is set.
type Breaker struct {
	cfg   Config
	epoch atomic.Uint64
	// calls numbers the results. Counting stops at countUntil, when the window
	// has only successes, so that healthy calls write nothing that is shared.
	calls, countUntil atomic.Int64

	mu          sync.Mutex
	failures    []failure // within the window, oldest first
	consecutive int
	failing     bool // since failingFrom, enough calls have failed to trip
	failingFrom time.Duration
	trips       int
	changedAt   time.Duration
	nextProbe   time.Duration
	probing     bool // a probe is out, until nextProbe at the latest
	passed      int
	timer       *time.Timer
	stopped     bool
	changes     [][2]State // not yet told to OnChange
}

type failure struct {
	call int64
	at   time.Duration
}

// New returns a closed breaker.
func New(cfg Config) (*Breaker, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	return newBreaker(cfg), nil
}

func newBreaker(cfg Config) *Breaker {
	b := &Breaker{cfg: cfg}
	b.countUntil.Store(int64(cfg.Window))
	return b
}

// Permit is leave to make one call. Call Done exactly once.
type Permit struct {
	breaker *Breaker
	epoch   epoch
	start   time.Duration
}

// Do calls fn unless the breaker refuses. A panic counts as a failure.
func (b *Breaker) Do(fn func() error) error {
	permit, err := b.Allow()
	if err != nil {
		return err
	}
	outcome := guard.Failure
	defer func() { permit.Done(outcome) }()
	err = fn()
	outcome = b.cfg.Classify(err)
	return err
}

// Allow admits a call, or refuses with [guard.BreakerOpen].
func (b *Breaker) Allow() (Permit, error) {
	if e := epoch(b.epoch.Load()); e&(stateBits|ramping) == 0 && b.cfg.SlowCall == 0 {
		return Permit{breaker: b, epoch: e}, nil
	}
	return b.allowTimed()
}

func (b *Breaker) allowTimed() (Permit, error) {
	now := b.cfg.Clock()
	if e := epoch(b.epoch.Load()); e&(stateBits|ramping) == 0 {
		return Permit{breaker: b, epoch: e, start: now}, nil
	}
	b.mu.Lock()
	defer b.unlock()
	if wait := b.admit(now); wait > 0 {
		return Permit{}, &guard.Refusal{Reason: guard.BreakerOpen, RetryAfter: wait}
	}
	return Permit{breaker: b, epoch: epoch(b.epoch.Load()), start: now}, nil
}

// admit returns 0 if a call may go ahead, or else how long to wait.
func (b *Breaker) admit(now time.Duration) time.Duration {
	e := epoch(b.epoch.Load())
	switch {
	case e.state() == Closed:
		progress := float64(now-b.changedAt) / float64(b.cfg.Ramp)
		if e&ramping == 0 || progress >= 1 {
			b.epoch.Store(uint64(e &^ ramping))
		} else if rand.Float64() > 0.1+0.9*progress {
			return probeSpacing
		}
		return 0
	case e&forced != 0:
		return b.cfg.OpenFor[0]
	case b.probing && now < b.nextProbe:
		return probeSpacing
	case now < b.nextProbe || b.cfg.Probe != nil:
		return max(b.nextProbe-now, 1)
	case b.probing: // the last probe hangs
		b.trip(now)
		return b.nextProbe - now
	case e.state() == Open:
		b.change(epoch(HalfOpen), now)
	}
	b.probing, b.nextProbe = true, now+b.cfg.ProbeTimeout
	return 0
}

// Done records how the call ended. It does nothing on the zero Permit.
func (p Permit) Done(outcome guard.Outcome) {
	b := p.breaker
	if b == nil {
		return
	}
	if outcome == guard.Success && b.cfg.SlowCall > 0 && b.cfg.Clock()-p.start > b.cfg.SlowCall {
		outcome = guard.Failure
	}
	if failed := outcome == guard.Failure || outcome == guard.Timeout; failed || p.epoch.state() == HalfOpen {
		b.record(p.epoch, outcome, failed)
	} else if outcome == guard.Success && b.calls.Load() < b.countUntil.Load() && b.current(p.epoch) {
		b.calls.Add(1)
	}
}

func (b *Breaker) current(e epoch) bool { return epoch(b.epoch.Load())|ramping == e|ramping }

func (b *Breaker) record(e epoch, outcome guard.Outcome, failed bool) {
	b.mu.Lock()
	defer b.unlock()
	if !b.current(e) || e&forced != 0 {
		return
	}
	now := b.cfg.Clock()
	switch {
	case failed && (e.state() == HalfOpen || b.tooManyFailures(now)):
		b.trip(now)
	case e.state() == HalfOpen:
		if outcome == guard.Success {
			b.passed++
		}
		if b.passed >= b.cfg.Probes {
			b.change(epoch(Closed)|ramping, now)
		} else {
			b.scheduleProbe(now, probeSpacing/2+rand.N(probeSpacing))
		}
	}
}

func (b *Breaker) tooManyFailures(now time.Duration) bool {
	call, window := b.calls.Add(1), int64(b.cfg.Window)
	b.countUntil.Store(call + window)
	for len(b.failures) > 0 && (b.failures[0].call <= call-window || now-b.failures[0].at > memory) {
		b.failures = b.failures[1:]
	}
	if n := len(b.failures); n == 0 || b.failures[n-1].call != call-1 {
		b.consecutive = 0
	}
	b.consecutive++
	b.failures = append(b.failures, failure{call, now})

	wasFailing := b.failing
	b.failing = b.consecutive >= b.cfg.ConsecutiveFailures ||
		call >= int64(b.cfg.MinCalls) && float64(len(b.failures)) >= b.cfg.FailureRatio*float64(min(call, window))
	if !wasFailing {
		b.failingFrom = now
	}
	return b.failing && now-b.failingFrom >= b.cfg.Sustain
}

func (b *Breaker) trip(now time.Duration) {
	if b.State() == Closed && now-b.changedAt > memory {
		b.trips = 0
	}
	openFor := b.cfg.OpenFor[min(b.trips, len(b.cfg.OpenFor)-1)]
	b.trips++
	b.change(epoch(Open), now)
	b.scheduleProbe(now, openFor+rand.N(openFor/5+1))
}

func (b *Breaker) scheduleProbe(now, delay time.Duration) {
	b.probing, b.nextProbe = false, now+delay
	if b.cfg.Probe != nil && !b.stopped {
		e := epoch(b.epoch.Load())
		b.timer = time.AfterFunc(delay, func() { b.probe(e) })
	}
}

func (b *Breaker) probe(e epoch) {
	b.mu.Lock()
	if !b.current(e) || b.stopped {
		b.unlock()
		return
	}
	if e.state() == Open {
		b.change(epoch(HalfOpen), b.cfg.Clock())
	}
	b.probing, b.nextProbe = true, b.cfg.Clock()+b.cfg.ProbeTimeout
	e = epoch(b.epoch.Load())
	b.unlock()

	ctx, cancel := context.WithTimeout(context.Background(), b.cfg.ProbeTimeout)
	defer cancel()
	// The deadline ends the probe even if Probe ignores its context.
	stop := context.AfterFunc(ctx, func() { b.record(e, guard.Timeout, true) })
	if err := b.cfg.Probe(ctx); stop() {
		b.record(e, guard.Classify(err), err != nil)
	}
}

func (b *Breaker) change(to epoch, now time.Duration) {
	from := epoch(b.epoch.Load())
	b.epoch.Store(uint64(from&^(oneChange-1) + oneChange | to))
	b.calls.Store(0)
	b.countUntil.Store(int64(b.cfg.Window))
	b.failures, b.failing, b.probing, b.passed, b.changedAt = nil, false, false, 0, now
	if from.state() != to.state() && b.cfg.OnChange != nil {
		b.changes = append(b.changes, [2]State{from.state(), to.state()})
	}
}

func (b *Breaker) unlock() {
	changes := b.changes
	b.changes = nil
	b.mu.Unlock()
	for _, change := range changes {
		b.cfg.OnChange(change[0], change[1])
	}
}

// State returns the breaker's state.
func (b *Breaker) State() State { return epoch(b.epoch.Load()).state() }

// ForceOpen refuses every call until Reset.
func (b *Breaker) ForceOpen() { b.set(epoch(Open) | forced) }

// ForceClosed admits every call until Reset.
func (b *Breaker) ForceClosed() { b.set(epoch(Closed) | forced) }

// Reset closes the breaker, forgets its history and ends any forcing.
func (b *Breaker) Reset() { b.set(epoch(Closed)) }

func (b *Breaker) set(to epoch) {
	b.mu.Lock()
	defer b.unlock()
	b.trips = 0
	b.change(to, b.cfg.Clock())
}

// Stop ends background probing for good.
func (b *Breaker) Stop() {
	b.mu.Lock()
	defer b.unlock()
	if b.stopped = true; b.timer != nil {
		b.timer.Stop()
	}
}
