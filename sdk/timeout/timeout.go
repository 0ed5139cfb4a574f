// Package timeout gives calls a deadline: a fixed one, or one learned from how
// long they usually take.
package timeout

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/internal/latency"
	"github.com/vagus/vagus/sdk/guard"
)

// Config sets up a [Policy].
type Config struct {
	// Max is the timeout, and is required.
	Max time.Duration
	// Multiple, if set, shortens the timeout to that multiple of the observed
	// p99, once there have been 200 calls. It must be at least 1.
	Multiple float64
	// Floor is the shortest learned timeout. It defaults to 100 ms.
	Floor time.Duration
}

const callsPerEstimate = 200

// Policy holds the timeout for one kind of call. It is safe for concurrent use.
type Policy struct {
	cfg     Config
	current atomic.Int64
	calls   atomic.Int64
	samples latency.Histogram
}

// New returns a Policy whose timeout starts at Max.
func New(cfg Config) (*Policy, error) {
	cfg.Floor = cmp.Or(cfg.Floor, min(100*time.Millisecond, cfg.Max))
	if cfg.Floor <= 0 || cfg.Max < cfg.Floor {
		return nil, errors.New("timeout: need 0 < Floor <= Max")
	}
	if cfg.Multiple != 0 && cfg.Multiple != min(max(cfg.Multiple, 1), 1000) {
		return nil, errors.New("timeout: Multiple must be from 1 to 1000")
	}
	p := &Policy{cfg: cfg}
	p.current.Store(int64(cfg.Max))
	return p, nil
}

// Current returns the timeout for the next call.
func (p *Policy) Current() time.Duration { return time.Duration(p.current.Load()) }

// For returns the timeout that a given p99 calls for.
func (p *Policy) For(p99 time.Duration) time.Duration {
	if p.cfg.Multiple == 0 {
		return p.cfg.Max
	}
	return max(time.Duration(min(p.cfg.Multiple*float64(p99), float64(p.cfg.Max))), p.cfg.Floor)
}

// Observe learns from a call. One that timed out counts at the time that it was
// given, so the timeout grows when the callee has become slower.
func (p *Policy) Observe(took time.Duration, outcome guard.Outcome) {
	if p.cfg.Multiple == 0 || outcome != guard.Success && outcome != guard.Timeout {
		return
	}
	p.samples.Add(took)
	if p.calls.Add(1)%callsPerEstimate == 0 {
		counts := p.samples.Drain()
		// The p99 of 200 calls is noisy, so the timeout shrinks by half at most.
		p.current.Store(int64(max(p.For(counts.Quantile(0.99)), p.Current()/2)))
	}
}

// Do calls fn with the timeout on its context, and learns from the result.
func (p *Policy) Do(ctx context.Context, fn func(context.Context) error) error {
	start := time.Now()
	ctx, cancel := context.WithDeadline(ctx, start.Add(p.Current()))
	defer cancel()
	err := fn(ctx)
	p.Observe(time.Since(start), guard.Classify(err))
	return err
}
