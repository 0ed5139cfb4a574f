package guard_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/vagus/vagus/sdk/guard"
)

func TestClassify(t *testing.T) {
	for err, want := range map[error]guard.Outcome{
		context.Canceled: guard.Canceled, context.DeadlineExceeded: guard.Timeout, os.ErrDeadlineExceeded: guard.Timeout,
		&guard.Refusal{Reason: guard.Lease}: guard.Refused, os.ErrClosed: guard.Failure,
	} {
		if got := guard.Classify(fmt.Errorf("wrapped: %w", err)); got != want {
			t.Errorf("%v is %v, want %v", err, got, want)
		}
	}
}

func TestTiersFollowPriorityThenStanding(t *testing.T) {
	want := 0
	for priority := guard.Critical; priority >= guard.LoadTest; priority-- {
		for standing := guard.Privileged; standing >= guard.Heavy; standing, want = standing-1, want+1 {
			if got := (guard.Rank{Priority: priority, Standing: standing}).Tier(); got != want {
				t.Errorf("%v, %v is tier %d", priority, standing, got)
			}
		}
	}
	if got := (guard.Rank{Priority: -100, Standing: -100}).Tier(); got != guard.Tiers-1 {
		t.Errorf("a rank out of range is tier %d", got)
	}
}

func Example() {
	err := fmt.Errorf("charging: %w", &guard.Refusal{Reason: guard.BreakerOpen})
	fmt.Println(errors.Is(err, guard.ErrRefused), errors.Is(err, guard.BreakerOpen), errors.Is(err, guard.Overload))
	fmt.Println(guard.AsRefusal(err).Reason.HTTPStatus())
	// Output:
	// true true false
	// 503
}
