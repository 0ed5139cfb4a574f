package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/stats"
)

// cursor implements queue.Cursor, for a claim or for a follower.
type cursor struct {
	queue     *Queue
	topic     queue.Topic
	partition int32
	intake    intake // zero for one of our own topics

	// admit decides whether a decoded record, or the reason that it is none, is delivered.
	admit func(ctx context.Context, e *entry, record *queue.Record, unfit error) (bool, error)
	// lost is told of the offsets that expired before the cursor came to them.
	lost func(from, to int64)

	first   int64 // earlier records are judged, but not delivered
	offset  int64
	current chunk
	chunks  chan chunk
	stop    context.CancelFunc
	warned  time.Time
}

func (q *Queue) newCursor(topic queue.Topic, partition int32, from int64) *cursor {
	ctx, stop := context.WithCancel(context.Background())
	c := &cursor{
		queue: q, topic: topic, partition: partition, intake: q.intakes()[topic],
		first: from, offset: from, chunks: make(chan chunk), stop: stop,
	}
	go q.stream(ctx, q.name(topic), partition, from, c.chunks)
	return c
}

// Follow implements queue.Queue. It knows only the copies of records that it has read itself.
func (q *Queue) Follow(_ context.Context, topic queue.Topic, partition int32, from int64) (queue.Cursor, error) {
	c, seen := q.newCursor(topic, partition, from), queue.NewSeen(q.options.ImportWindow)
	c.lost = func(int64, int64) {}
	c.admit = func(_ context.Context, e *entry, record *queue.Record, unfit error) (bool, error) {
		if unfit != nil {
			q.options.Stats.Dropped(stats.Records, "undecodable", 1)
		}
		return unfit == nil && e.header(headerOnly) == "" && seen.Admit(record), nil
	}
	return c, nil
}

func (c *cursor) Next(ctx context.Context) (queue.Record, error) {
	for {
		if err := c.fill(ctx); err != nil {
			return queue.Record{}, err
		}
		e := &c.current.entries[0]
		record := queue.Record{Topic: c.topic, Partition: c.partition, Offset: e.offset, Value: e.value}
		var unfit error
		if c.intake.kind != 0 {
			record.Kind, record.Tenant, record.Arrival = c.intake.kind, c.intake.tenant, e.time
		} else if unfit = e.decode(&record); errors.Is(unfit, errNewer) {
			return queue.Record{}, c.awaitUpgrade(ctx, e)
		}
		deliver, err := c.admit(ctx, e, &record, unfit)
		if err != nil {
			return queue.Record{}, err
		}
		c.offset, c.current.entries = e.offset+1, c.current.entries[1:]
		if deliver && record.Offset >= c.first {
			return record, nil
		}
	}
}

// fill waits until there is a current entry.
func (c *cursor) fill(ctx context.Context) error {
	for len(c.current.entries) == 0 {
		if c.current.err != nil {
			return c.current.err
		}
		c.offset = max(c.offset, c.current.next)
		select {
		case c.current = <-c.chunks:
			if c.current.err == nil && c.current.expired > 0 {
				c.lost(c.offset, c.current.next)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// awaitUpgrade holds the partition at a record that only a newer release can read.
func (c *cursor) awaitUpgrade(ctx context.Context, e *entry) error {
	if time.Since(c.warned) > time.Minute {
		c.warned = time.Now()
		c.queue.options.Log.Warn("a record from a newer release is waiting; upgrade this process",
			"topic", c.queue.name(c.topic), "partition", c.partition, "offset", e.offset)
	}
	<-ctx.Done()
	return ctx.Err()
}

func (c *cursor) Offset() int64 { return max(c.offset, c.first) }

func (c *cursor) Close() error {
	c.stop()
	return nil
}
