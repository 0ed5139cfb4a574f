// Package limit has limiters: an adaptive one that needs no numbers, and fixed
// ones for rates and concurrency. All are safe for concurrent use, start no
// goroutine, and block only in their Wait methods.
package limit

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/internal/latency"
	"github.com/vagus/vagus/sdk/guard"
)

// AdaptiveConfig sets up an [Adaptive]. The zero value suits most services.
type AdaptiveConfig struct {
	// Min and Max bound the limit. They default to 4 and 20,000.
	Min, Max int
	// Initial is the limit at the start and after a quiet spell. It defaults to 256.
	Initial int
	// Queue lets [Adaptive.Wait] wait for a slot.
	Queue QueueConfig
	// Clock defaults to real time.
	Clock guard.Clock
}

// Adaptive limits concurrency as TCP limits its window: it doubles the limit
// while nothing queues, halves it when latency shows a standing queue or calls
// time out, and then grows it additively. docs/guards.md has the rules.
type Adaptive struct {
	clock      guard.Clock
	queue      *queue
	overloaded *guard.Refusal
	backlogged *guard.Refusal

	limit     atomic.Int64
	congested atomic.Bool
	queueing  atomic.Bool
	skipMask  atomic.Uint64 // calls whose sequence number has none of these bits are timed
	windowEnd atomic.Int64
	peak      atomic.Int64

	_ [64]byte // keeps the word that every call writes off the line that every call reads
	// slots has the calls in flight in its low half and a sequence number in its high half.
	slots atomic.Uint64
	_     [64]byte

	samples                              latency.Histogram
	sampled, timeouts, failures, refused atomic.Int64
	ranking                              ranking
	backlog                              backlog

	mu          sync.Mutex
	window      window
	windowStart time.Duration
	sequence    uint32 // at windowStart
}

const (
	oneArrival = 1 << 32
	oneRelease = ^uint64(0)
)

// NewAdaptive returns a limiter in slow start.
func NewAdaptive(cfg AdaptiveConfig) (*Adaptive, error) {
	cfg.Max = cmp.Or(cfg.Max, max(20_000, cfg.Min))
	cfg.Min = cmp.Or(cfg.Min, min(4, cfg.Max))
	cfg.Initial = cmp.Or(cfg.Initial, min(max(256, cfg.Min), cfg.Max))
	if cfg.Min < 1 || cfg.Initial < cfg.Min || cfg.Max < cfg.Initial || cfg.Max > 1<<30 {
		return nil, fmt.Errorf("limit: need 1 <= Min <= Initial <= Max <= 2^30, got %d, %d and %d", cfg.Min, cfg.Initial, cfg.Max)
	}
	a := &Adaptive{
		clock:      cfg.Clock.OrReal(),
		overloaded: &guard.Refusal{Reason: guard.Overload, RetryAfter: time.Second},
		backlogged: &guard.Refusal{Reason: guard.Backlog, RetryAfter: time.Second},
		window:     window{min: float64(cfg.Min), max: float64(cfg.Max), initial: float64(cfg.Initial), limit: float64(cfg.Initial)},
	}
	var err error
	if a.queue, err = newQueue(cfg.Queue, a.takeSlot); err != nil {
		return nil, err
	}
	a.limit.Store(int64(cfg.Initial))
	a.windowStart = a.clock()
	a.windowEnd.Store(int64(a.windowStart + shortestRound))
	return a, nil
}

// Permit is a slot of an [Adaptive]. Release it exactly once.
type Permit struct {
	limiter *Adaptive
	start   time.Duration
	timed   bool
}

// Acquire takes a slot, or refuses with [guard.Overload].
func (a *Adaptive) Acquire() (Permit, error) {
	slots := a.slots.Add(oneArrival + 1)
	if !a.fits(slots, a.limit.Load()) && !a.stretch(slots, a.clock()) {
		return Permit{}, a.overloaded
	}
	if slots>>32&a.skipMask.Load() != 0 {
		return Permit{limiter: a}, nil
	}
	return Permit{limiter: a, start: a.clock(), timed: true}, nil
}

// AcquireRanked is Acquire for a caller that has read the clock and knows the
// request's rank. Under overload the worst ranks are refused first. It also
// refuses with [guard.Backlog]; see [Adaptive.ObserveBacklog].
func (a *Adaptive) AcquireRanked(rank guard.Rank, now time.Duration) (Permit, error) {
	a.ranking.count(rank)
	if shed := a.backlog.shed.Load(); shed > 0 && a.ranking.position(rank) > 1-shed {
		return Permit{}, a.backlogged
	}
	allowed := a.limit.Load()
	if a.congested.Load() {
		allowed = int64(math.Ceil(float64(allowed) * a.ranking.reach(rank)))
	}
	slots := a.slots.Add(oneArrival + 1)
	if !a.fits(slots, allowed) && !a.stretch(slots, now) {
		return Permit{}, a.overloaded
	}
	return Permit{limiter: a, start: now, timed: slots>>32&a.skipMask.Load() == 0}, nil
}

// Wait is AcquireRanked that queues for a slot, if a queue is configured.
func (a *Adaptive) Wait(ctx context.Context, rank guard.Rank) (Permit, error) {
	permit, err := a.AcquireRanked(rank, a.clock())
	if a.queue == nil || guard.AsRefusal(err) != a.overloaded {
		return permit, err
	}
	if err := a.queue.wait(ctx, rank); err != nil {
		return Permit{}, err
	}
	return Permit{limiter: a, start: a.clock(), timed: a.skipMask.Load() == 0 || uint64(rank.Cohort)&a.skipMask.Load() == 0}, nil
}

func (a *Adaptive) fits(slots uint64, allowed int64) bool {
	inFlight := int64(uint32(slots))
	if inFlight > allowed {
		return false
	}
	if inFlight > a.peak.Load() {
		a.peak.Store(inFlight) // a lost race misses the peak by a call or two
	}
	return true
}

// stretch handles a call that did not fit: slow start may make room for it.
// If not, its slot is given back.
func (a *Adaptive) stretch(slots uint64, now time.Duration) bool {
	if !a.congested.Load() {
		a.mu.Lock()
		if int64(uint32(slots)) > a.limit.Load() {
			a.window.double(now)
			a.limit.Store(int64(a.window.limit))
		}
		a.mu.Unlock()
		if a.fits(slots, a.limit.Load()) {
			return true
		}
	}
	a.slots.Add(oneRelease)
	a.refused.Add(1)
	return false
}

func (a *Adaptive) takeSlot() bool {
	if a.fits(a.slots.Add(1), a.limit.Load()) {
		return true
	}
	a.slots.Add(oneRelease)
	return false
}

// Release gives the slot back and tells the limiter how the call went.
func (p Permit) Release(outcome guard.Outcome) {
	if p.timed {
		now := p.limiter.clock()
		p.limiter.observe(outcome, now-p.start, now)
	}
	p.Suspend()
}

// ReleaseAt is Release for a caller that has read the clock. The time that the
// call spent suspended does not count as its latency.
func (p Permit) ReleaseAt(outcome guard.Outcome, now, suspended time.Duration) {
	if p.timed {
		p.limiter.observe(outcome, now-p.start-suspended, now)
	}
	p.Suspend()
}

// Suspend lends the slot out while the call waits for something that has a
// limiter of its own. Call Resume before releasing the permit.
func (p Permit) Suspend() {
	if p.limiter == nil {
		return
	}
	p.limiter.slots.Add(oneRelease)
	p.limiter.queue.wake()
}

// Resume takes the slot back, even past the limit: work that has begun is finished.
func (p Permit) Resume() {
	if p.limiter != nil {
		p.limiter.slots.Add(1)
	}
}

func (a *Adaptive) observe(outcome guard.Outcome, took, now time.Duration) {
	usual := time.Duration(a.window.usual.Load())
	switch {
	case outcome == guard.Failure || outcome == guard.Refused && took < usual/2:
		a.failures.Add(1) // a fast failure is no sign of health, so it is no sample
		return
	case (outcome == guard.Timeout || outcome == guard.Canceled) && took < usual+usual/2:
		return // the caller was impatient, which says nothing about load
	case outcome == guard.Timeout:
		a.timeouts.Add(1)
	}
	a.samples.Add(took)
	sampled := a.sampled.Add(1)
	late := now - time.Duration(a.windowEnd.Load())
	if late >= 0 && (sampled >= enoughSamples || late >= time.Second && sampled >= fewestSamples) && a.mu.TryLock() {
		if now >= time.Duration(a.windowEnd.Load()) {
			a.endRound(now)
		}
		a.mu.Unlock()
	}
}

func (a *Adaptive) endRound(now time.Duration) {
	counts := a.samples.Drain()
	slots := a.slots.Load()
	seconds := (now - a.windowStart).Seconds()
	sampled := float64(max(a.sampled.Swap(0), 1))
	weight := float64(a.skipMask.Load() + 1)
	arrivals := float64(uint32(slots>>32) - a.sequence)
	failures := float64(a.failures.Swap(0))
	mean, level := counts.Means()
	r := round{
		level: float64(level), p90: float64(counts.Quantile(0.9)), p99: float64(counts.Quantile(0.99)),
		mean:        mean,
		loss:        float64(a.timeouts.Swap(0)) / sampled,
		failing:     failures > sampled,
		refusing:    a.refused.Swap(0) > 0,
		throughput:  sampled * weight / seconds,
		arrivalRate: arrivals / seconds,
		inFlight:    float64(uint32(slots)),
		peak:        float64(a.peak.Swap(int64(uint32(slots)))),
	}
	a.ranking.endRound((sampled + failures) * weight / max(arrivals, 1))
	length := a.window.adjust(r, now)

	a.limit.Store(int64(a.window.limit))
	a.congested.Store(a.window.congested)
	a.queueing.Store(a.window.queueingRounds >= 2)
	// At a very high rate a sample of the calls says as much, without the clock reads.
	if a.skipMask.Store(0); r.throughput > 100_000 {
		a.skipMask.Store(15)
	}
	a.windowStart, a.sequence = now, uint32(slots>>32)
	a.windowEnd.Store(int64(now + length))
}

// AdaptiveStats is a reading of an [Adaptive].
type AdaptiveStats struct {
	Limit, InFlight, Queued int
	// Baseline is the typical latency without queueing, or 0 while unknown.
	Baseline time.Duration
	// Queueing is true while latency is well above the baseline.
	Queueing bool
	// Shedding is true while the limiter holds back an overload.
	Shedding bool
}

// Stats returns the limiter's state.
func (a *Adaptive) Stats() AdaptiveStats {
	queueing, shedding := a.Strain()
	a.mu.Lock()
	defer a.mu.Unlock()
	return AdaptiveStats{
		Limit: int(a.limit.Load()), InFlight: int(uint32(a.slots.Load())), Queued: a.queue.length(),
		Baseline: time.Duration(a.window.base.level), Queueing: queueing, Shedding: shedding,
	}
}

// Strain returns the Queueing and Shedding fields of Stats, without a lock.
func (a *Adaptive) Strain() (queueing, shedding bool) {
	return a.queueing.Load(), a.congested.Load() || a.backlog.shed.Load() > 0
}
