package balance_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/sdk/balance"
	"github.com/vagus/vagus/sdk/guard"
)

func TestAvoidsSlowAndFailingEndpointsUntilTheyRecover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := balance.New([]string{"a", "b", "c", "slow", "failing"})
		play := func(sick bool) map[string]int {
			picks := map[string]int{}
			for range 10_000 {
				choice, took, outcome := b.Pick(), 10*time.Millisecond, guard.Success
				if picks[choice.Endpoint]++; sick && choice.Endpoint == "slow" {
					took = 300 * time.Millisecond
				} else if sick && choice.Endpoint == "failing" {
					took, outcome = 0, guard.Failure
				}
				time.AfterFunc(took, func() { choice.Done(outcome) })
				time.Sleep(2 * time.Millisecond)
			}
			time.Sleep(time.Second)
			return picks
		}
		// The two are drawn together one time in ten, and then one of them must be taken.
		if picks := play(true); picks["slow"]+picks["failing"] > 1300 {
			t.Errorf("while sick: %v", picks)
		}
		if picks := play(false); min(picks["slow"], picks["failing"]) < 1000 {
			t.Errorf("after recovering: %v", picks)
		}
	})
}

func Example() {
	b, _ := balance.New([]string{"10.0.0.1:8080", "10.0.0.2:8080"})
	first, second := b.Pick(), b.Pick() // the first is busy, so the other is picked
	fmt.Println(first.Endpoint != second.Endpoint)
	first.Done(guard.Success)
	second.Done(guard.Success)
	// Output: true
}
