package limit

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

// QueueConfig sets up a bounded priority queue in front of a limiter.
// The zero value means no queue.
type QueueConfig struct {
	// Size is the most calls that wait. When it is reached, the worst rank is refused.
	Size int
	// MaxWait is the longest that a call waits.
	MaxWait time.Duration
}

// queue hands slots to waiters by tier, and within a tier in order of arrival.
// A nil queue is empty.
type queue struct {
	QueueConfig
	takeSlot func() bool
	waiting  atomic.Int64

	mu      sync.Mutex
	waiters []*waiter
}

type waiter struct {
	tier    int
	verdict chan error
}

func newQueue(cfg QueueConfig, takeSlot func() bool) (*queue, error) {
	if cfg == (QueueConfig{}) {
		return nil, nil
	}
	if cfg.Size < 1 || cfg.MaxWait <= 0 {
		return nil, fmt.Errorf("limit: a queue needs a positive Size and MaxWait, got %d and %v", cfg.Size, cfg.MaxWait)
	}
	return &queue{QueueConfig: cfg, takeSlot: takeSlot}, nil
}

// wait returns nil once it holds a slot.
func (q *queue) wait(ctx context.Context, rank guard.Rank) error {
	w := &waiter{tier: rank.Tier(), verdict: make(chan error, 1)}
	q.mu.Lock()
	place := sort.Search(len(q.waiters), func(i int) bool { return q.waiters[i].tier > w.tier })
	q.waiters = slices.Insert(q.waiters, place, w)
	q.waiting.Add(1)
	q.serve() // a slot may have come free since the caller looked
	if len(q.waiters) > q.Size {
		q.answer(q.Size, &guard.Refusal{Reason: guard.QueueFull, RetryAfter: q.MaxWait})
	}
	q.mu.Unlock()

	timer := time.NewTimer(q.MaxWait)
	defer timer.Stop()
	var gaveUp error
	select {
	case err := <-w.verdict:
		return err
	case <-timer.C:
		gaveUp = &guard.Refusal{Reason: guard.QueueTimeout, RetryAfter: q.MaxWait}
	case <-ctx.Done():
		gaveUp = ctx.Err()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiters, w); i >= 0 {
		q.answer(i, gaveUp)
	}
	return <-w.verdict
}

func (q *queue) wake() {
	if q.length() > 0 {
		q.mu.Lock()
		q.serve()
		q.mu.Unlock()
	}
}

func (q *queue) serve() {
	for len(q.waiters) > 0 && q.takeSlot() {
		q.answer(0, nil)
	}
}

func (q *queue) answer(i int, verdict error) {
	q.waiters[i].verdict <- verdict
	q.waiters = slices.Delete(q.waiters, i, i+1)
	q.waiting.Add(-1)
}

func (q *queue) length() int {
	if q == nil {
		return 0
	}
	return int(q.waiting.Load())
}

// Concurrency allows a fixed number of calls at once.
type Concurrency struct {
	limit    int64
	inFlight atomic.Int64
	queue    *queue
	refusal  *guard.Refusal
}

// NewConcurrency returns a limiter of limit calls at once, which refuses with [guard.Concurrency].
func NewConcurrency(limit int, queue QueueConfig) (*Concurrency, error) {
	return newConcurrency(limit, queue, guard.Concurrency)
}

// NewBulkhead is NewConcurrency for the calls to one dependency, so that it cannot
// tie up the whole service. It refuses with [guard.Bulkhead].
func NewBulkhead(limit int, queue QueueConfig) (*Concurrency, error) {
	return newConcurrency(limit, queue, guard.Bulkhead)
}

func newConcurrency(limit int, queue QueueConfig, reason guard.Reason) (*Concurrency, error) {
	if limit < 1 {
		return nil, fmt.Errorf("limit: a %s limit must be at least 1, got %d", string(reason), limit)
	}
	c := &Concurrency{limit: int64(limit), refusal: &guard.Refusal{Reason: reason, RetryAfter: time.Second}}
	var err error
	if c.queue, err = newQueue(queue, c.takeSlot); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Concurrency) takeSlot() bool {
	for n := c.inFlight.Load(); n < c.limit; n = c.inFlight.Load() {
		if c.inFlight.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Acquire takes a slot or refuses. After a nil result, call Release.
func (c *Concurrency) Acquire() error {
	if c.queue.length() == 0 && c.takeSlot() {
		return nil
	}
	return c.refusal
}

// Wait is Acquire that queues for a slot, if a queue is configured.
func (c *Concurrency) Wait(ctx context.Context, rank guard.Rank) error {
	if err := c.Acquire(); err == nil || c.queue == nil {
		return err
	}
	return c.queue.wait(ctx, rank)
}

// Release gives a slot back.
func (c *Concurrency) Release() {
	c.inFlight.Add(-1)
	c.queue.wake()
}

// InFlight returns the number of slots in use.
func (c *Concurrency) InFlight() int { return int(c.inFlight.Load()) }
