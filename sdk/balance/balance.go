// Package balance spreads calls over endpoints by their response time and load.
package balance

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

const (
	// An endpoint's record fades with this time constant, so a bad one is tried again.
	fade = 2 * time.Second
	// A failure costs this much more than it took, or failing fast would attract calls.
	failurePenalty = time.Second
)

// Balancer draws two endpoints at random and takes the one whose recent response
// time, multiplied by its calls in flight, is lower. It is safe for concurrent use.
type Balancer[T any] struct {
	clock     guard.Clock
	endpoints []T

	mu    sync.Mutex
	loads []load
}

type load struct {
	latency  float64
	seenAt   time.Duration
	inFlight int
}

func (l *load) weight(now time.Duration) float64 {
	return math.Exp(-float64(now-l.seenAt) / float64(fade))
}

func (l *load) cost(now time.Duration) float64 {
	return (l.latency*l.weight(now) + float64(time.Millisecond)) * float64(l.inFlight+1)
}

// New returns a balancer over endpoints, which it keeps.
func New[T any](endpoints []T) (*Balancer[T], error) {
	if len(endpoints) == 0 {
		return nil, errors.New("balance: there are no endpoints")
	}
	return &Balancer[T]{clock: guard.Clock(nil).OrReal(), endpoints: endpoints, loads: make([]load, len(endpoints))}, nil
}

// Choice is an endpoint picked for one call. Call Done exactly once.
type Choice[T any] struct {
	Endpoint T

	balancer *Balancer[T]
	index    int
	start    time.Duration
}

// Pick chooses the endpoint for a call.
func (b *Balancer[T]) Pick() Choice[T] { return b.pick(-1) }

// Other chooses an endpoint for a second try: not this one, if there is another.
func (c Choice[T]) Other() Choice[T] { return c.balancer.pick(c.index) }

func (b *Balancer[T]) pick(avoid int) Choice[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, n := b.clock(), len(b.loads)
	best := rand.N(n)
	if n > 1 {
		other := (best + 1 + rand.N(n-1)) % n
		if best == avoid || other != avoid && b.loads[other].cost(now) < b.loads[best].cost(now) {
			best = other
		}
	}
	b.loads[best].inFlight++
	return Choice[T]{Endpoint: b.endpoints[best], balancer: b, index: best, start: now}
}

// Done records how the call ended.
func (c Choice[T]) Done(outcome guard.Outcome) {
	b := c.balancer
	b.mu.Lock()
	defer b.mu.Unlock()
	now, l := b.clock(), &b.loads[c.index]
	l.inFlight--
	took := float64(now - c.start)
	switch outcome {
	case guard.Success:
	case guard.Canceled:
		return
	default:
		took += float64(failurePenalty)
	}
	kept := 0.8 * l.weight(now)
	l.latency, l.seenAt = kept*l.latency+(1-kept)*took, now
}
