package timeout_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/timeout"
)

func TestLearnsBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy, _ := timeout.New(timeout.Config{Max: 5 * time.Second, Multiple: 3})
		for _, step := range []struct{ takes, least, most time.Duration }{
			{100 * time.Millisecond, 280 * time.Millisecond, 330 * time.Millisecond},
			{time.Millisecond, 100 * time.Millisecond, 100 * time.Millisecond}, // the floor
			{time.Second, 2800 * time.Millisecond, 3300 * time.Millisecond},    // at first every call times out
			{time.Minute, 5 * time.Second, 5 * time.Second},
		} {
			for range 1200 {
				_ = policy.Do(t.Context(), func(ctx context.Context) error { return guard.Sleep(ctx, step.takes) })
			}
			if got := policy.Current(); got < step.least || got > step.most {
				t.Errorf("calls of %v get %v", step.takes, got)
			}
		}
	})
}

func TestNonsenseIsAnError(t *testing.T) {
	for _, cfg := range []timeout.Config{{}, {Max: 1, Floor: 2}, {Max: time.Second, Multiple: 0.5}} {
		if _, err := timeout.New(cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}

func Example() {
	policy, _ := timeout.New(timeout.Config{Max: time.Millisecond})
	fmt.Println(policy.Do(context.Background(), func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	// Output: context deadline exceeded
}
