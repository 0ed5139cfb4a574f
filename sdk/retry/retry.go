// Package retry repeats failed calls with backoff and jitter, within a budget
// that keeps retries from multiplying an overload.
package retry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

// Config sets up a [Policy]. The zero value is a sound default.
type Config struct {
	// Attempts counts the first call too. It defaults to 3.
	Attempts int
	// The wait before retry n is random, up to Backoff × 2^(n-1) and at most
	// MaxBackoff. They default to 50 ms and 5 s. A callee that asks for a longer
	// wait than MaxBackoff gets no retry.
	Backoff, MaxBackoff time.Duration
	// Budget is the number of retries that each call earns. It defaults to 0.1.
	// Up to ten are saved, and a new policy starts with those.
	Budget float64
}

// Policy decides on retries for one dependency. It is safe for concurrent use.
type Policy struct {
	cfg   Config
	spent atomic.Int64 // of the savings, in millionths of a retry
}

const (
	oneRetry = 1_000_000
	savings  = 10 * oneRetry
)

// New returns a Policy with a full budget.
func New(cfg Config) (*Policy, error) {
	cfg.Attempts = cmp.Or(cfg.Attempts, 3)
	cfg.Backoff = cmp.Or(cfg.Backoff, 50*time.Millisecond)
	cfg.MaxBackoff = cmp.Or(cfg.MaxBackoff, max(5*time.Second, cfg.Backoff))
	cfg.Budget = cmp.Or(cfg.Budget, 0.1)
	switch {
	case cfg.Attempts < 1:
		return nil, errors.New("retry: Attempts must be positive")
	case cfg.Backoff < 0 || cfg.MaxBackoff < cfg.Backoff:
		return nil, errors.New("retry: need 0 < Backoff <= MaxBackoff")
	case cfg.Budget != min(max(cfg.Budget, 0), 10):
		return nil, errors.New("retry: Budget must be between 0 and 10")
	}
	return &Policy{cfg: cfg}, nil
}

type advisedError struct {
	error
	after time.Duration
}

func (e advisedError) Unwrap() error { return e.error }

// After marks err as one that must not be retried sooner than d, as Retry-After does.
func After(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return advisedError{err, d}
}

// Permanent marks err as one that no retry will mend.
func Permanent(err error) error { return After(err, math.MaxInt64) }

// Do calls fn until it succeeds or [Policy.Next] says to stop, and returns its
// last error. Use it only for what is safe to repeat.
func (p *Policy) Do(ctx context.Context, fn func(context.Context) error) error {
	for attempt := 1; ; attempt++ {
		err := fn(ctx)
		remaining := time.Duration(math.MaxInt64)
		if deadline, ok := ctx.Deadline(); ok {
			remaining = time.Until(deadline)
		}
		wait, again := p.Next(attempt, err, remaining)
		if !again || ctx.Err() != nil || guard.Sleep(ctx, wait) != nil {
			return err
		}
	}
}

// Next is Do's decision, for callers with a loop of their own. Call it after
// every attempt, successes too, counting from 1. It returns how long to wait, or
// false when the call is over: it succeeded or was canceled, the attempts or the
// budget are used up, or the wait would outlast the remaining time.
func (p *Policy) Next(attempt int, err error, remaining time.Duration) (time.Duration, bool) {
	if attempt == 1 {
		p.spend(-int64(p.cfg.Budget * oneRetry))
	}
	if err == nil || attempt >= p.cfg.Attempts || errors.Is(err, context.Canceled) || errors.Is(err, guard.Expired) {
		return 0, false
	}
	var asked time.Duration
	if advised, ok := errors.AsType[advisedError](err); ok {
		asked = max(advised.after, 0)
	} else if refusal := guard.AsRefusal(err); refusal != nil {
		asked = refusal.RetryAfter
	}
	ceiling := min(math.Ldexp(float64(p.cfg.Backoff), attempt-1), float64(p.cfg.MaxBackoff))
	wait := asked + time.Duration(rand.Float64()*ceiling)
	if asked > p.cfg.MaxBackoff || wait >= remaining || !p.spend(oneRetry) {
		return 0, false
	}
	return wait, true
}

func (p *Policy) spend(amount int64) bool {
	for {
		spent := p.spent.Load()
		next := max(spent+amount, 0)
		if next > savings {
			return false
		}
		if next == spent || p.spent.CompareAndSwap(spent, next) {
			return true
		}
	}
}
