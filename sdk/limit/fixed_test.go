package limit_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
)

func admitted(l limit.Rate, tries int) (n int) {
	for range tries {
		if l.Allow() == nil {
			n++
		}
	}
	return n
}

func TestRatesHoldAndTheirHintsAreTrue(t *testing.T) {
	for name, create := range map[string]func() (limit.Rate, error){
		"fixed":   func() (limit.Rate, error) { return limit.NewFixedWindow(10, time.Second) },
		"sliding": func() (limit.Rate, error) { return limit.NewSlidingWindow(10, time.Second) },
		"token":   func() (limit.Rate, error) { return limit.NewTokenBucket(10, 5) },
		"leaky":   func() (limit.Rate, error) { return limit.NewLeakyBucket(10, 0) },
	} {
		synctest.Test(t, func(t *testing.T) {
			l, _ := create()
			n := 0
			for start := time.Now(); time.Since(start) < 100*time.Second; n++ {
				if err := l.Allow(); err != nil {
					if !errors.Is(err, guard.RateLimit) || !errors.Is(err, guard.ErrRefused) {
						t.Fatalf("%s: got %v", name, err)
					}
					if time.Sleep(guard.AsRefusal(err).RetryAfter + time.Microsecond); l.Allow() != nil {
						t.Fatalf("%s: refused again after its own hint", name)
					}
				}
			}
			if n < 890 || n > 1010 {
				t.Errorf("%s: admitted %d in 100 s", name, n)
			}
		})
	}
}

func TestOnlyTheFixedWindowDoublesAtItsEdge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed, _ := limit.NewFixedWindow(10, time.Second)
		sliding, _ := limit.NewSlidingWindow(10, time.Second)
		time.Sleep(990 * ms)
		got := []int{admitted(fixed, 50), admitted(sliding, 50)}
		time.Sleep(20 * ms)
		if got = append(got, admitted(fixed, 50), admitted(sliding, 50)); !slices.Equal(got, []int{10, 10, 10, 0}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestLeakyBucketSpacesWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, _ := limit.NewLeakyBucket(10, 2)
		start, results := time.Now(), make(chan string, 4)
		for range 4 {
			go func() {
				err := bucket.Wait(t.Context())
				results <- fmt.Sprint(time.Since(start), " ", err == nil)
			}()
			synctest.Wait()
		}
		if got := []string{<-results, <-results, <-results, <-results}; !slices.Equal(got, []string{"0s true", "0s false", "100ms true", "200ms true"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestQueueServesByRankAndStaysBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := limit.NewConcurrency(1, limit.QueueConfig{Size: 3, MaxWait: time.Second})
		_ = c.Acquire()
		results := make(chan string, 5)
		canceled, cancel := context.WithCancel(t.Context())
		wait := func(ctx context.Context, priority guard.Priority) {
			go func() {
				err := c.Wait(ctx, guard.Rank{Priority: priority})
				results <- fmt.Sprint(priority, ": ", err)
			}()
			synctest.Wait()
		}
		wait(t.Context(), guard.Batch)
		wait(t.Context(), guard.Normal)
		wait(canceled, guard.High)
		wait(t.Context(), guard.Critical)
		cancel()
		synctest.Wait()
		c.Release()
		want := []string{"batch: refused by a guard: queue_full", "high: context canceled", "critical: <nil>", "normal: refused by a guard: queue_timeout"}
		if got := []string{<-results, <-results, <-results, <-results}; !slices.Equal(got, want) || c.InFlight() != 1 {
			t.Errorf("got %q with %d in flight", got, c.InFlight())
		}
	})
}

func TestAdaptiveQueuesOnlyWhenAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := limit.NewAdaptive(limit.AdaptiveConfig{Max: 1, Queue: limit.QueueConfig{Size: 1, MaxWait: time.Second}})
		first, _ := a.Acquire()
		if _, err := a.Acquire(); !errors.Is(err, guard.Overload) {
			t.Errorf("got %v", err)
		}
		time.AfterFunc(10*ms, func() { first.Release(guard.Success) })
		if _, err := a.Wait(t.Context(), guard.Rank{}); err != nil || a.Stats().InFlight != 1 {
			t.Errorf("got %v and %+v", err, a.Stats())
		}
	})
}

func TestKeyedIsBounded(t *testing.T) {
	k, _ := limit.NewKeyed(2, func() (limit.Rate, error) { return limit.NewFixedWindow(1, time.Hour) })
	var got []bool
	for _, key := range []string{"a", "a", "b", "c", "a"} {
		got = append(got, k.Allow(key) == nil)
	}
	if !slices.Equal(got, []bool{true, false, true, true, true}) {
		t.Errorf("got %v", got)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestNonsenseIsAnError(t *testing.T) {
	for i, err := range []error{
		errorOf(limit.NewAdaptive(limit.AdaptiveConfig{Min: 10, Max: 5})),
		errorOf(limit.NewAdaptive(limit.AdaptiveConfig{Max: -1})),
		errorOf(limit.NewAdaptive(limit.AdaptiveConfig{Queue: limit.QueueConfig{Size: 5}})),
		errorOf(limit.NewFixedWindow(0, time.Second)),
		errorOf(limit.NewSlidingWindow(1, 0)),
		errorOf(limit.NewTokenBucket(math.NaN(), 1)),
		errorOf(limit.NewTokenBucket(1, 0)),
		errorOf(limit.NewLeakyBucket(math.Inf(1), 1)),
		errorOf(limit.NewBulkhead(0, limit.QueueConfig{})),
		errorOf(limit.NewKeyed(1, func() (limit.Rate, error) { return limit.NewTokenBucket(-1, 1) })),
	} {
		if err == nil {
			t.Errorf("case %d was accepted", i)
		}
	}
}

func ExampleAdaptive() {
	limiter, _ := limit.NewAdaptive(limit.AdaptiveConfig{})
	permit, err := limiter.Acquire()
	if err != nil {
		return // refused
	}
	fmt.Println(limiter.Stats().InFlight, "in flight")
	permit.Release(guard.Success)
	// Output: 1 in flight
}

func ExampleKeyed() {
	perTenant, _ := limit.NewKeyed(10_000, func() (limit.Rate, error) { return limit.NewSlidingWindow(1, time.Hour) })
	fmt.Println(perTenant.Allow("a"), perTenant.Allow("b"), perTenant.Allow("a"))
	// Output: <nil> <nil> refused by a guard: rate_limit
}
