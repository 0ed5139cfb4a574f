//go:build servers

package vagusredis_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/degrade"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
	"github.com/vagus/vagus/sdk/sdktest"
	"github.com/vagus/vagus/sdk/vagusredis"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func startRedis(t *testing.T) (*redis.Client, *exec.Cmd) {
	socket := filepath.Join(t.TempDir(), "s")
	server := exec.CommandContext(t.Context(), "redis-server", "--port", "0", "--unixsocket", socket, "--save", "")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: socket})
	t.Cleanup(func() { _, _ = client.Close(), server.Wait() })
	eventually(t, "Redis", func() bool { return client.Ping(t.Context()).Err() == nil })
	return client, server
}

// demand offers the buckets far more than their rate, and returns the rate admitted.
func demand(buckets []*vagusredis.Bucket, length time.Duration) float64 {
	admitted, start := 0, time.Now()
	for ; time.Since(start) < length; time.Sleep(time.Millisecond) {
		for _, bucket := range buckets {
			for range 20 {
				if bucket.Allow() == nil {
					admitted++
				}
			}
		}
	}
	return float64(admitted) / time.Since(start).Seconds()
}

func TestFleetSharesOneBucketAndSurvivesRedis(t *testing.T) {
	client, server := startRedis(t)
	var fleet []*vagusredis.Bucket
	for range 4 {
		bucket, err := vagusredis.NewBucket(client, vagusredis.BucketConfig{Key: "k", Rate: 400, Burst: 100, Instances: 4})
		if err != nil {
			t.Fatal(err)
		}
		fleet = append(fleet, bucket)
	}
	expect := func(when string, buckets []*vagusredis.Bucket, want float64) {
		demand(buckets, 1500*time.Millisecond) // uses up the burst
		if got := demand(buckets, 2*time.Second); got < 0.7*want || got > 1.2*want {
			t.Errorf("%s: %.0f a second, want %.0f", when, got, want)
		}
	}
	expect("all four", fleet, 400)
	expect("one alone", fleet[:1], 400)
	var scripts int
	_, stats, _ := strings.Cut(client.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:calls=")
	if _, _ = fmt.Sscanf(stats, "%d", &scripts); scripts == 0 || scripts > 1500 {
		t.Errorf("2800 tokens took %d scripts", scripts)
	}
	_ = server.Process.Signal(syscall.SIGSTOP)
	expect("while Redis hangs", fleet[:1], 100)
	_ = server.Process.Signal(syscall.SIGCONT)
	expect("when it is back", fleet[:1], 400)
	_ = server.Process.Kill()
	expect("when it is gone", fleet[:2], 200)
}

func TestSpansHaveNoKeysOrValuesAndGuardsApply(t *testing.T) {
	client, _ := startRedis(t)
	twoCalls, _ := limit.NewFixedWindow(2, time.Hour)
	v := sdktest.Start(t, sdk.Config{Guard: true, Dependencies: map[string]sdk.DependencyConfig{"cache": {Rate: twoCalls}}})
	if err := vagusredis.Instrument(v.SDK, "cache", client); err != nil {
		t.Fatal(err)
	}
	set, miss, refused := client.Set(t.Context(), "session", "hunter2", 0), client.Get(t.Context(), "missing"), client.Get(t.Context(), "session")
	if set.Err() != nil || !errors.Is(miss.Err(), redis.Nil) || !errors.Is(refused.Err(), guard.RateLimit) {
		t.Errorf("got %v, %v and %v", set, miss, refused)
	}
	spans, metrics := v.Spans(), v.Metrics()
	if all := fmt.Sprint(spans); len(spans) != 3 || strings.Contains(all, "hunter2") || strings.Contains(all, "session") {
		t.Errorf("got %s", all)
	}
	if metrics["vagus.client.requests{dependency=cache,outcome=success}"] != 2 || !strings.Contains(fmt.Sprint(metrics), "db.client.connection") {
		t.Errorf("got %v", metrics)
	}
}

func TestLastGoodValueIsSharedThroughRedis(t *testing.T) {
	client, _ := startRedis(t)
	one, _ := vagusredis.NewStore[[]int](client, "good:", time.Minute)
	other, _ := vagusredis.NewStore[[]int](client, "good:", time.Minute)
	if _, err := other.Load(t.Context(), "k"); !errors.Is(err, degrade.ErrNoValue) {
		t.Errorf("got %v", err)
	}
	_, _ = degrade.LastGood(t.Context(), "prices", one, "k", func(context.Context) ([]int, error) { return []int{1, 2}, nil })
	eventually(t, "the value", func() bool {
		value, _ := degrade.LastGood(t.Context(), "prices", other, "k", func(context.Context) ([]int, error) { return nil, errors.New("down") })
		return len(value) == 2
	})
}
