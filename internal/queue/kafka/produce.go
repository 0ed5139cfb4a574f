package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/internal/queue"
)

const (
	// sendTimeout is below the 10 s after which OTLP clients give up.
	sendTimeout = 8 * time.Second
	// transactionTimeout bounds how long a dead member's transaction can hold readers back.
	transactionTimeout = 20 * time.Second
)

// producer is an idempotent producer that can be closed while others use it.
type producer struct {
	sarama.SyncProducer
	users sync.WaitGroup
}

func (p *producer) close() {
	p.users.Wait()
	_ = p.Close() // each send has had its own error
}

// newProducer with a transactional id fences every earlier producer with that id, and settles its transaction.
func (q *Queue) newProducer(transactionalID string) (*producer, error) {
	c, err := q.clientSettings()
	if err != nil {
		return nil, err
	}
	if err := c.Producer.Compression.UnmarshalText([]byte(q.options.Settings.Compression)); err != nil {
		return nil, err
	}
	if c.Producer.Compression == sarama.CompressionZSTD {
		c.Producer.CompressionLevel = 1
	}
	c.Producer.Idempotent, c.Producer.RequiredAcks, c.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	c.Producer.Return.Successes = true
	c.Producer.Partitioner = sarama.NewManualPartitioner
	c.Producer.MaxMessageBytes = q.maxValueBytes + recordOverhead/2
	c.Producer.Retry.Max, c.Producer.Retry.Backoff = 8, 250*time.Millisecond
	c.Producer.Transaction.ID, c.Producer.Transaction.Timeout = transactionalID, transactionTimeout
	c.Producer.Transaction.Retry.Backoff = 20 * time.Millisecond
	c.Producer.Transaction.Retry.Max = 500
	inner, err := sarama.NewSyncProducer(q.options.Settings.Brokers, c)
	if err != nil {
		return nil, err
	}
	return &producer{SyncProducer: inner}, nil
}

// send returns by the time that ctx ends, although the messages may go out later.
func (p *producer) send(ctx context.Context, messages []*sarama.ProducerMessage) error {
	sent := make(chan error, 1)
	p.users.Go(func() { sent <- p.SendMessages(messages) })
	select {
	case err := <-sent:
		if each, ok := errors.AsType[sarama.ProducerErrors](err); ok && len(each) > 0 {
			return fmt.Errorf("write to %s: %w", each[0].Msg.Topic, each[0].Err)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Append implements queue.Queue.
func (q *Queue) Append(ctx context.Context, records []queue.Record) error {
	messages, err := q.messages(records)
	if err != nil {
		return err
	}
	if err := q.produce(ctx, messages...); err != nil {
		return fmt.Errorf("%w: %w", queue.ErrUnavailable, err)
	}
	return nil
}

// produce writes outside any transaction. After a failure the next call starts
// with a new producer, because the old one's sequence numbers are in doubt.
func (q *Queue) produce(ctx context.Context, messages ...*sarama.ProducerMessage) error {
	if len(messages) == 0 {
		return nil
	}
	p, err := q.sharedProducer()
	if err != nil {
		return q.explain(err)
	}
	defer p.users.Done()
	limited, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err = p.send(limited, messages); err != nil && ctx.Err() == nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.producer == p {
			q.producer = nil
			go p.close()
		}
	}
	return q.explain(err)
}

// sharedProducer counts the caller among the producer's users.
func (q *Queue) sharedProducer() (*producer, error) {
	q.mu.Lock()
	if p := q.producer; p != nil {
		p.users.Add(1)
		q.mu.Unlock()
		return p, nil
	}
	q.mu.Unlock()
	// Not under the lock: while Kafka is down, callers would fail one after another.
	fresh, err := q.newProducer("")
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.producer == nil {
		q.producer = fresh
	} else {
		go fresh.close()
	}
	q.producer.users.Add(1)
	return q.producer, nil
}
