package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/sdk/breaker"
	"github.com/vagus/vagus/sdk/guard"
)

var errDown = errors.New("down")

func bubble(t *testing.T, cfg breaker.Config, test func(*testing.T, *breaker.Breaker)) {
	synctest.Test(t, func(t *testing.T) {
		b, err := breaker.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Stop()
		test(t, b)
	})
}

func calls(b *breaker.Breaker, n int, result error) (admitted int) {
	for range n {
		_ = b.Do(func() error {
			admitted++
			return result
		})
	}
	return admitted
}

func expect(t *testing.T, b *breaker.Breaker, want breaker.State) {
	t.Helper()
	if b.State() != want {
		t.Fatalf("it is %v, want %v", b.State(), want)
	}
}

func TestWhatTripsIt(t *testing.T) {
	bubble(t, breaker.Config{}, func(t *testing.T, b *breaker.Breaker) {
		calls(b, 1000, nil)
		if n := calls(b, 50, errDown); n != 10 {
			t.Errorf("%d failures in a row got through", n)
		}
	})
	bubble(t, breaker.Config{}, func(t *testing.T, b *breaker.Breaker) {
		calls(b, 1_000_000, nil) // a long history must not hide the present
		for range 24 {
			calls(b, 2, errDown)
			calls(b, 1, nil)
		}
		expect(t, b, breaker.Closed)
		calls(b, 2, errDown)
		expect(t, b, breaker.Open)
	})
	bubble(t, breaker.Config{SlowCall: time.Second}, func(t *testing.T, b *breaker.Breaker) {
		for range 10 {
			_ = b.Do(func() error { time.Sleep(2 * time.Second); return nil })
		}
		expect(t, b, breaker.Open)
	})
	bubble(t, breaker.Config{Sustain: time.Second}, func(t *testing.T, b *breaker.Breaker) {
		for range 3 { // separate blips
			calls(b, 500, errDown)
			calls(b, 500, nil)
			time.Sleep(2 * time.Second)
		}
		calls(b, 500, errDown)
		expect(t, b, breaker.Closed)
		time.Sleep(time.Second)
		calls(b, 1, errDown)
		expect(t, b, breaker.Open)
	})
}

func TestWhatDoesNot(t *testing.T) {
	bubble(t, breaker.Config{}, func(t *testing.T, b *breaker.Breaker) {
		random := rand.New(rand.NewPCG(1, 1))
		for range 2000 { // 0.1% errors
			calls(b, int(random.ExpFloat64()*1000), nil)
			calls(b, 1, errDown)
		}
		calls(b, 100, context.Canceled)
		calls(b, 100, &guard.Refusal{Reason: guard.Overload})
		expect(t, b, breaker.Closed)

		calls(b, 1, nil)
		calls(b, 9, errDown)
		calls(b, 1, context.Canceled) // no success either, so the run goes on
		calls(b, 1, errDown)
		expect(t, b, breaker.Open)
	})
}

func TestOpenTimeEscalates(t *testing.T) {
	times := []time.Duration{time.Minute, 3 * time.Minute, 10 * time.Minute}
	bubble(t, breaker.Config{OpenFor: times}, func(t *testing.T, b *breaker.Breaker) {
		for _, want := range append(times, times[2]) {
			calls(b, 10, errDown)
			_, err := b.Allow()
			wait := guard.AsRefusal(err).RetryAfter
			if !errors.Is(err, guard.BreakerOpen) || wait < want || wait > want*6/5 {
				t.Fatalf("got %v for %v, want %v", err, wait, want)
			}
			time.Sleep(wait)
		}
	})
}

func TestHalfOpenProbesThenRamps(t *testing.T) {
	var changes []string
	cfg := breaker.Config{OnChange: func(_, to breaker.State) { changes = append(changes, to.String()) }}
	bubble(t, cfg, func(t *testing.T, b *breaker.Breaker) {
		calls(b, 10, errDown)
		time.Sleep(2 * time.Second)
		for range 2 {
			if n := calls(b, 100, nil); n != 1 {
				t.Fatalf("%d probes at once", n)
			}
			time.Sleep(150 * time.Millisecond)
		}
		early := calls(b, 2000, nil)
		time.Sleep(time.Second)
		halfway := calls(b, 2000, nil)
		time.Sleep(time.Second)
		if all := calls(b, 2000, nil); early > 400 || halfway < 800 || halfway > 1400 || all != 2000 {
			t.Errorf("the ramp admitted %d, %d and %d of 2000", early, halfway, all)
		}
	})
	if !slices.Equal(changes, []string{"open", "half-open", "closed"}) {
		t.Errorf("got %v", changes)
	}
}

func TestHungProbeExpiresAndLateResultsAreIgnored(t *testing.T) {
	bubble(t, breaker.Config{Probes: 1, ConsecutiveFailures: 1}, func(t *testing.T, b *breaker.Breaker) {
		oldSuccess, _ := b.Allow()
		oldFailure, _ := b.Allow()
		calls(b, 1, errDown)
		time.Sleep(2 * time.Second)
		hung, _ := b.Allow()
		oldSuccess.Done(guard.Success)
		expect(t, b, breaker.HalfOpen)
		time.Sleep(10 * time.Second)
		calls(b, 1, nil)
		hung.Done(guard.Success)
		expect(t, b, breaker.Open)
		time.Sleep(4 * time.Second)
		calls(b, 1, nil)
		oldFailure.Done(guard.Failure)
		expect(t, b, breaker.Closed)
	})
}

func TestActiveProbesRiskNoCall(t *testing.T) {
	var healthy atomic.Bool
	probe := func(ctx context.Context) error {
		if !healthy.Load() {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	bubble(t, breaker.Config{Probe: probe}, func(t *testing.T, b *breaker.Breaker) {
		calls(b, 10, errDown)
		for range 60 {
			if time.Sleep(time.Second); calls(b, 1, nil) > 0 {
				t.Fatal("a real call was let through")
			}
		}
		healthy.Store(true)
		time.Sleep(time.Minute)
		expect(t, b, breaker.Closed)
	})
}

func TestForcing(t *testing.T) {
	bubble(t, breaker.Config{}, func(t *testing.T, b *breaker.Breaker) {
		b.ForceOpen()
		time.Sleep(time.Hour)
		got := []int{calls(b, 50, nil)}
		b.ForceClosed()
		got = append(got, calls(b, 50, errDown))
		b.Reset()
		if got = append(got, calls(b, 50, errDown)); !slices.Equal(got, []int{0, 50, 10}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestGroupIsolatesAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, _ := breaker.NewGroup(10, breaker.Config{})
		calls(g.For("bad"), 10, errDown)
		distinct := map[*breaker.Breaker]bool{}
		for i := range 10_000 {
			b := g.For(fmt.Sprint(i))
			distinct[b] = true
			expect(t, b, breaker.Closed)
		}
		if expect(t, g.For("bad"), breaker.Open); len(distinct) > 20 {
			t.Errorf("it made %d breakers", len(distinct))
		}
	})
}

func TestNonsenseIsAnError(t *testing.T) {
	for _, cfg := range []breaker.Config{{FailureRatio: 2}, {FailureRatio: math.NaN()}, {Window: 5, MinCalls: 6}, {OpenFor: []time.Duration{0}}, {Probes: -1}, {Ramp: -1}} {
		if _, err := breaker.New(cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}

func TestClosedDoesNotAllocate(t *testing.T) {
	b, _ := breaker.New(breaker.Config{})
	if n := testing.AllocsPerRun(1000, func() { _ = b.Do(func() error { return nil }) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func Example() {
	b, _ := breaker.New(breaker.Config{ConsecutiveFailures: 2, OpenFor: []time.Duration{time.Minute, 3 * time.Minute, 10 * time.Minute}})
	for range 3 {
		fmt.Println(b.Do(func() error { return errors.New("connection refused") }))
	}
	// Output:
	// connection refused
	// connection refused
	// refused by a guard: breaker_open
}
