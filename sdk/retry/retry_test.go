package retry_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/retry"
)

var errDown = errors.New("down")

func TestWhenAndHowOften(t *testing.T) {
	for _, c := range []struct {
		err         error
		attempts    int
		least, most time.Duration
	}{
		{nil, 1, 0, 0},
		{errDown, 3, 0, 150 * time.Millisecond},
		{retry.Permanent(errDown), 1, 0, 0},
		{context.Canceled, 1, 0, 0},
		{&guard.Refusal{Reason: guard.Expired}, 1, 0, 0},
		{retry.After(errDown, time.Second), 3, 2 * time.Second, 2150 * time.Millisecond},
		{&guard.Refusal{Reason: guard.Overload, RetryAfter: 2 * time.Second}, 2, 2 * time.Second, 2050 * time.Millisecond}, // the deadline allows one
		{retry.After(errDown, time.Hour), 1, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			policy, _ := retry.New(retry.Config{})
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			start, attempts := time.Now(), 0
			err := policy.Do(ctx, func(context.Context) error { attempts++; return c.err })
			if took := time.Since(start); !errors.Is(err, c.err) || attempts != c.attempts || took < c.least || took > c.most {
				t.Errorf("%v: %d attempts in %v", c.err, attempts, took)
			}
		})
	}
}

func TestBudgetBoundsThreeTiers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reached := 0
		call := func(context.Context) error { reached++; return errDown }
		for range 3 {
			policy, _ := retry.New(retry.Config{})
			below := call
			call = func(ctx context.Context) error { return policy.Do(ctx, below) }
		}
		for range 1000 {
			_ = call(t.Context())
		}
		if reached < 1300 || reached > 1400 { // 1.1 cubed, where no budget gives 27,000
			t.Errorf("1000 requests made %d calls", reached)
		}
	})
}

func TestNonsenseIsAnError(t *testing.T) {
	for _, cfg := range []retry.Config{{Attempts: -1}, {Backoff: time.Second, MaxBackoff: 1}, {Budget: math.NaN()}, {Budget: -1}} {
		if _, err := retry.New(cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}

func Example() {
	policy, _ := retry.New(retry.Config{Backoff: time.Millisecond})
	attempts := 0
	err := policy.Do(context.Background(), func(context.Context) error {
		if attempts++; attempts < 3 {
			return errors.New("connection reset")
		}
		return nil
	})
	fmt.Println(attempts, err)
	// Output: 3 <nil>
}
