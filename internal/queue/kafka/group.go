package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/internal/queue"
)

// Consume implements queue.Queue. Each group and topic is a Kafka consumer
// group, which hands out partitions and keeps positions; claims do the reading.
func (q *Queue) Consume(ctx context.Context, group string, topic queue.Topic, run func(context.Context, queue.Claim) error) error {
	queue.Persist(ctx, q.options.Log.With("group", q.groupID(group)), func() error {
		if err := q.join(ctx, &member{queue: q, group: group, topic: topic, run: run}); ctx.Err() == nil {
			return q.explain(err)
		}
		return nil
	})
	return nil
}

// join is one membership, with connections of its own: joining blocks them.
func (q *Queue) join(ctx context.Context, m *member) error {
	c, err := q.clientSettings()
	if err != nil {
		return err
	}
	c.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	c.Consumer.Group.Session.Timeout = q.options.Settings.SessionTimeout.Duration
	c.Consumer.Group.Heartbeat.Interval = min(time.Second, c.Consumer.Group.Session.Timeout/4)
	c.Consumer.Group.Rebalance.Retry.Backoff = 250 * time.Millisecond
	c.Consumer.Offsets.AutoCommit.Enable = false
	c.Consumer.Fetch.Default, c.Consumer.MaxWaitTime, c.ChannelBufferSize = 1, 100*time.Millisecond, 1
	c.Net.ReadTimeout = c.Consumer.Group.Rebalance.Timeout + 10*time.Second
	if m.consumers, err = sarama.NewConsumerGroup(q.options.Settings.Brokers, q.groupID(m.group), c); err != nil {
		return err
	}
	err = m.consumers.Consume(ctx, []string{q.name(m.topic)}, m)
	return errors.Join(err, m.consumers.Close())
}

type member struct {
	queue     *Queue
	consumers sarama.ConsumerGroup
	group     string
	topic     queue.Topic
	run       func(context.Context, queue.Claim) error
}

func (*member) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

// ConsumeClaim pauses sarama's own reader, whose channel closes when the partition is revoked.
func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, assigned sarama.ConsumerGroupClaim) error {
	m.consumers.Pause(map[string][]int32{assigned.Topic(): {assigned.Partition()}})
	ctx, revoke := context.WithCancel(session.Context())
	defer revoke()
	go func() {
		for range assigned.Messages() {
		}
		revoke()
	}()
	log := m.queue.options.Log.With("group", m.queue.groupID(m.group), "partition", assigned.Partition())
	queue.Persist(ctx, log, func() error {
		c := &claim{member: m, session: session, partition: assigned.Partition()}
		defer c.close()
		if err := c.open(ctx); err != nil && ctx.Err() == nil {
			return m.queue.explain(err)
		} else if err != nil {
			return nil //nolint:nilerr // the partition has gone
		}
		return m.run(ctx, c)
	})
	return nil
}
