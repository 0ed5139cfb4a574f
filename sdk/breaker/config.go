package breaker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

// Config sets up a [Breaker]. The zero value is a sound default.
type Config struct {
	// ConsecutiveFailures trips the breaker. It defaults to 10.
	ConsecutiveFailures int
	// FailureRatio of the last Window calls trips the breaker, once it has seen
	// MinCalls. They default to 0.5, 100 and 20. Failures older than a minute are forgotten.
	FailureRatio     float64
	Window, MinCalls int
	// SlowCall, if set, makes a success that takes longer count as a failure.
	SlowCall time.Duration
	// Sustain, if set, is how long the failures must go on before the breaker
	// trips. At a high rate, a whole Window can be one short pause.
	Sustain time.Duration

	// OpenFor is how long the breaker stays open after the first trip, the second
	// and so on, each plus up to 20% of jitter. The last repeats, and a minute
	// of health starts the list again. It defaults to 1, 3, 10 and 30 seconds.
	OpenFor []time.Duration
	// Probes is the number of calls, made one at a time, that must succeed to
	// close the breaker. It defaults to 3.
	Probes int
	// ProbeTimeout is when a probe that has not ended has failed. It defaults to 10 s.
	ProbeTimeout time.Duration
	// Probe, if set, is called in the background to test the dependency, so that
	// no real call is risked. Call [Breaker.Stop] when done with the breaker.
	Probe func(context.Context) error
	// Ramp is the time over which a breaker that has just closed goes from a tenth
	// of the calls to all. It defaults to 2 s.
	Ramp time.Duration

	// Classify says what an error means in [Breaker.Do]. It defaults to [guard.Classify].
	Classify func(error) guard.Outcome
	// OnChange, if set, is called after each change of state, with no lock held.
	OnChange func(from, to State)
	// Clock defaults to real time.
	Clock guard.Clock
}

func (c Config) withDefaults() (Config, error) {
	c.ConsecutiveFailures = cmp.Or(c.ConsecutiveFailures, 10)
	c.FailureRatio = cmp.Or(c.FailureRatio, 0.5)
	c.Window = cmp.Or(c.Window, max(100, c.MinCalls))
	c.MinCalls = cmp.Or(c.MinCalls, min(20, c.Window))
	c.Probes = cmp.Or(c.Probes, 3)
	c.ProbeTimeout = cmp.Or(c.ProbeTimeout, 10*time.Second)
	c.Ramp = cmp.Or(c.Ramp, 2*time.Second)
	if c.OpenFor = slices.Clone(c.OpenFor); len(c.OpenFor) == 0 {
		c.OpenFor = []time.Duration{time.Second, 3 * time.Second, 10 * time.Second, 30 * time.Second}
	}
	if c.Classify == nil {
		c.Classify = guard.Classify
	}
	c.Clock = c.Clock.OrReal()
	switch {
	case c.ConsecutiveFailures < 1 || c.Probes < 1:
		return c, errors.New("breaker: ConsecutiveFailures and Probes must be positive")
	case c.FailureRatio != min(max(c.FailureRatio, 0), 1):
		return c, errors.New("breaker: FailureRatio must be between 0 and 1")
	case c.MinCalls < 1 || c.Window < c.MinCalls || c.Window > 100_000:
		return c, errors.New("breaker: need 1 <= MinCalls <= Window <= 100000")
	case min(c.SlowCall, c.Sustain, c.ProbeTimeout, c.Ramp) < 0:
		return c, errors.New("breaker: SlowCall, Sustain, ProbeTimeout and Ramp must not be negative")
	case slices.Min(c.OpenFor) <= 0:
		return c, errors.New("breaker: every time in OpenFor must be positive")
	}
	return c, nil
}
