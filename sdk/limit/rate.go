package limit

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/vagus/vagus/sdk/guard"
)

// Rate is a limiter of calls per unit of time.
type Rate interface {
	// Allow admits one call, or returns a [guard.Refusal]. It does not wait.
	Allow() error
}

func overRate(retryAfter time.Duration) error {
	return &guard.Refusal{Reason: guard.RateLimit, RetryAfter: retryAfter}
}

// Window allows a number of calls per period.
type Window struct {
	limit   float64
	period  time.Duration
	sliding bool
	clock   guard.Clock

	mu                sync.Mutex
	index             time.Duration // of the current period
	current, previous float64
}

// NewFixedWindow allows limit calls in each period. Up to twice that can pass
// around the boundary between two periods.
func NewFixedWindow(limit int, period time.Duration) (*Window, error) {
	return newWindow(limit, period, false)
}

// NewSlidingWindow allows limit calls in the last period, taking the calls of
// the period before as evenly spread.
func NewSlidingWindow(limit int, period time.Duration) (*Window, error) {
	return newWindow(limit, period, true)
}

func newWindow(limit int, period time.Duration, sliding bool) (*Window, error) {
	if limit < 1 || period <= 0 {
		return nil, fmt.Errorf("limit: a window needs a positive limit and period, got %d and %v", limit, period)
	}
	return &Window{limit: float64(limit), period: period, sliding: sliding, clock: guard.Clock(nil).OrReal()}, nil
}

// Allow implements [Rate].
func (w *Window) Allow() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.clock()
	if index := now / w.period; index != w.index {
		if w.previous = 0; w.sliding && index == w.index+1 {
			w.previous = w.current
		}
		w.index, w.current = index, 0
	}
	left := w.period - now%w.period
	excess := w.current + 1 + w.previous*float64(left)/float64(w.period) - w.limit
	switch {
	case excess <= 0:
		w.current++
		return nil
	case w.current < w.limit: // room appears as the previous period slides out
		return overRate(time.Duration(math.Ceil(excess / w.previous * float64(w.period))))
	case w.sliding:
		return overRate(left + time.Duration(math.Ceil(float64(w.period)/w.limit)))
	}
	return overRate(left)
}

// TokenBucket allows a steady rate with bursts.
type TokenBucket struct {
	tokens *rate.Limiter
}

// NewTokenBucket allows perSecond calls a second, and burst at once.
func NewTokenBucket(perSecond float64, burst int) (*TokenBucket, error) {
	if err := checkRate(perSecond); err != nil {
		return nil, err
	}
	if burst < 1 {
		return nil, fmt.Errorf("limit: burst must be at least 1, got %d", burst)
	}
	return &TokenBucket{tokens: rate.NewLimiter(rate.Limit(perSecond), burst)}, nil
}

func checkRate(perSecond float64) error {
	if perSecond >= 1e-6 && perSecond <= 1e9 {
		return nil
	}
	return fmt.Errorf("limit: a rate must be from 1e-6 to 1e9 a second, got %v", perSecond)
}

// Allow implements [Rate].
func (b *TokenBucket) Allow() error {
	now := time.Now()
	if b.tokens.AllowN(now, 1) {
		return nil
	}
	return overRate(time.Duration(math.Ceil((1 - b.tokens.TokensAt(now)) / float64(b.tokens.Limit()) * 1e9)))
}

// LeakyBucket lets calls out at even intervals, with no bursts.
type LeakyBucket struct {
	interval, depth time.Duration
	clock           guard.Clock

	mu   sync.Mutex
	next time.Duration
}

// NewLeakyBucket lets perSecond calls out a second. Up to waiting calls may queue in Wait.
func NewLeakyBucket(perSecond float64, waiting int) (*LeakyBucket, error) {
	if err := checkRate(perSecond); err != nil {
		return nil, err
	}
	if waiting < 0 || float64(waiting)/perSecond > 24*60*60 {
		return nil, fmt.Errorf("limit: waiting must be from 0 to a day's calls, got %d", waiting)
	}
	interval := time.Duration(1e9 / perSecond)
	return &LeakyBucket{interval: interval, depth: interval * time.Duration(waiting), clock: guard.Clock(nil).OrReal()}, nil
}

// Allow implements [Rate].
func (b *LeakyBucket) Allow() error {
	_, err := b.reserve(0)
	return err
}

// Wait sleeps until the call's turn. It refuses at once if the bucket is full or
// the turn would come after the context's deadline.
func (b *LeakyBucket) Wait(ctx context.Context) error {
	patience := b.depth
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline))
	}
	delay, err := b.reserve(patience)
	if err != nil || delay == 0 {
		return err
	}
	return guard.Sleep(ctx, delay)
}

func (b *LeakyBucket) reserve(patience time.Duration) (time.Duration, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock()
	delay := max(b.next-now, 0)
	if delay > patience {
		return 0, overRate(delay - patience)
	}
	b.next = now + delay + b.interval
	return delay, nil
}

// Keyed keeps a [Rate] for each client or tenant, and forgets the least recently seen.
type Keyed struct {
	create   func() (Rate, error)
	limiters *lru.Cache[string, Rate]
}

// NewKeyed keeps at most size limiters, each made by create.
func NewKeyed(size int, create func() (Rate, error)) (*Keyed, error) {
	limiters, err := lru.New[string, Rate](size)
	if err != nil {
		return nil, fmt.Errorf("limit: size %d: %w", size, err)
	}
	if _, err := create(); err != nil {
		return nil, err
	}
	return &Keyed{create: create, limiters: limiters}, nil
}

// Allow admits one call for key, or refuses. Only the first 256 bytes of key count.
func (k *Keyed) Allow(key string) error {
	if len(key) > 256 {
		key = string([]byte(key[:256])) // a copy, so that the rest can be freed
	}
	limiter, ok := k.limiters.Get(key)
	if !ok {
		var err error
		if limiter, err = k.create(); err != nil {
			return err
		}
		if first, raced, _ := k.limiters.PeekOrAdd(key, limiter); raced {
			limiter = first
		}
	}
	return limiter.Allow()
}
