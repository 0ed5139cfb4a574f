package breaker

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/internal/bounded"
)

// Group keeps a breaker for each host or partition, so that one bad shard does
// not cut off the others.
type Group struct {
	cfg       Config
	breakers  *bounded.Map[string, *Breaker]
	unguarded *Breaker
	nextSweep atomic.Int64
}

// NewGroup returns a group of at most size breakers, each set up by cfg.
func NewGroup(size int, cfg Config) (*Group, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if size < 1 || cfg.Probe != nil {
		return nil, errors.New("breaker: a group needs a positive size, and cannot share one Probe between its keys")
	}
	g := &Group{cfg: cfg, breakers: bounded.NewMap[string, *Breaker](size), unguarded: newBreaker(cfg)}
	g.unguarded.ForceClosed()
	return g, nil
}

// For returns the breaker for key. A full group forgets its closed breakers, at
// most once a minute; until then, new keys get a breaker that never opens.
func (g *Group) For(key string) *Breaker {
	if b, ok := g.breakers.GetOrAdd(key, func() *Breaker { return newBreaker(g.cfg) }); ok {
		return b
	}
	now, due := g.cfg.Clock(), g.nextSweep.Load()
	if now < time.Duration(due) || !g.nextSweep.CompareAndSwap(due, int64(now+memory)) {
		return g.unguarded
	}
	g.breakers.DeleteFunc(func(_ string, b *Breaker) bool { return epoch(b.epoch.Load())&(stateBits|forced) == 0 })
	return g.For(key)
}
