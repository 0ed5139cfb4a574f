package degrade_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/sdk/degrade"
)

func TestPolicyOverridesCode(t *testing.T) {
	var switches degrade.Switches
	var state degrade.State
	ctx := degrade.NewContext(t.Context(), &state)
	switches.Set("a", true)
	switches.Set("b", true)
	switches.Override(map[string]bool{"b": false, "c": true})
	if got := fmt.Sprint(switches.On(ctx, "a"), switches.On(ctx, "b"), switches.On(ctx, "c"), switches.On(ctx, "d")); got != "true false true false" || state.Header() != "a,c" {
		t.Errorf("got %s and %q", got, state.Header())
	}
}

func TestNotesStayOneSmallHeader(t *testing.T) {
	var state degrade.State
	ctx := degrade.NewContext(t.Context(), &state)
	degrade.Note(ctx, "a\r\nb, c")
	for i := range 1000 {
		degrade.Note(ctx, fmt.Sprint(i, strings.Repeat("x", 1000)))
	}
	if header := state.Header(); !strings.HasPrefix(header, "a__b__c,") || len(header) > 16*65 {
		t.Errorf("got %q", header)
	}
}

func TestLastGoodValueExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := degrade.NewMemory[int](1, time.Minute)
		errDown := errors.New("down")
		get := func(value int, err error) (int, error) {
			return degrade.LastGood(t.Context(), "n", store, "key", func(context.Context) (int, error) { return value, err })
		}
		_, _ = get(7, nil)
		if value, err := get(0, errDown); value != 7 || err != nil {
			t.Errorf("got %v, %v", value, err)
		}
		time.Sleep(2 * time.Minute)
		if _, err := get(0, errDown); !errors.Is(err, errDown) || !errors.Is(err, degrade.ErrNoValue) {
			t.Errorf("got %v", err)
		}
	})
}

func ExampleFallback() {
	var state degrade.State // the SDK makes this for each request
	ctx := degrade.NewContext(context.Background(), &state)
	picks, _ := degrade.Fallback(ctx, "recommendations",
		func(context.Context) (string, error) { return "", errors.New("down") },
		func(context.Context) (string, error) { return "best sellers", nil })
	fmt.Printf("%s, without %s\n", picks, state.Header())
	// Output: best sellers, without recommendations
}
