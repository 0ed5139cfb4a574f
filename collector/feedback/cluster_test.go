//go:build servers

package feedback_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/collector/feedback"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/queue/kafka"
	"github.com/vagus/vagus/internal/stats"
)

func TestOneControllerLeadsAClusterAndAnotherTakesOver(t *testing.T) {
	settings := config.Default().Kafka
	settings.Brokers, settings.Prefix, settings.Partitions = []string{"127.0.0.1:9092"}, "test-"+strings.ToLower(rand.Text()[:8]), 1
	t.Cleanup(func() {
		admin := must(sarama.NewClusterAdmin(settings.Brokers, sarama.NewConfig()))
		defer admin.Close()
		for topic := range must(admin.ListTopics()) {
			if strings.HasPrefix(topic, settings.Prefix) {
				_ = admin.DeleteTopic(topic) // it only saves room
			}
		}
	})
	open := func() queue.Queue {
		return must(kafka.Open(kafka.Options{Settings: settings, ImportWindow: time.Hour, Stats: stats.New(), Log: quiet}))
	}
	leader := startNode(t, open(), true, config.Access{}, "")
	leader.awaitLease(t, 0)
	follower := startNode(t, open(), true, config.Access{}, "")
	if won := race(t, 0, leader, follower); won != 1 {
		t.Errorf("%d editors won", won)
	}
	first := follower.awaitLease(t, 0)
	leads := func(n *node) bool {
		return strings.Contains(fmt.Sprint(must(n.stats.Registry.Gather())), "vagus_feedback")
	}
	eventually(t, "one leader", func() bool { first = follower.awaitLease(t, 0); return leads(leader) != leads(follower) })
	if leads(follower) {
		leader, follower = follower, leader
	}

	leader.stop()
	start := time.Now()
	second := follower.awaitLease(t, first.Epoch)
	t.Log("the takeover took", time.Since(start))

	// A deposed controller that still publishes is not listened to.
	late := must(json.Marshal(map[string]any{"format": 1, "plan": feedback.Plan{Epoch: first.Epoch, Made: time.Now()}}))
	q := open()
	defer q.Close()
	for range 20 {
		must(0, q.Append(t.Context(), []queue.Record{{Topic: queue.Feedback, Kind: queue.KindPlan, Tenant: "default", Arrival: time.Now(), Value: late}}))
		if status := follower.Status("default"); status.Epoch < second.Epoch || len(status.Decisions) == 0 {
			t.Fatalf("got %+v", status)
		}
	}
	if got := must(follower.Policies.Current(t.Context(), "default")); got.Version != 1 {
		t.Errorf("the policy is %+v", got)
	}
}
