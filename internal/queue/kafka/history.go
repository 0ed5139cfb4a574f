package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/internal/queue"
)

// The headers of a record of marks.
const (
	headerLineage = "vagus-lineage"
	// headerBefore is an offset above those of all the records that are marked.
	headerBefore = "vagus-before"
)

// marksPerRecord keeps a record of marks far below any broker's limit.
const marksPerRecord = 10_000

// history tells copies from new records. Agents cannot, as a client may send its
// retry to another; so each group does, and saves the hashes before its position.
// Marks beyond the committed position are ignored on loading, which spares a transaction.
type history struct {
	seen *queue.Seen
	// judged is past the last record that any cursor has met.
	judged int64
	// copies holds the FirstArrival of each copy from the committed position on, which is zero unless it is an import.
	copies map[int64]time.Time
	// unsaved holds the new records from the committed position on, without their values.
	unsaved []queue.Record
	// saved lists this claim's records in the topic of live hashes that are still needed.
	saved  []savedMarks
	newest time.Time // the latest arrival that was saved
}

type savedMarks struct {
	offset int64
	expiry time.Time
}

// judge reports whether to deliver a record, and sets FirstArrival on a repeated import.
func (h *history) judge(record *queue.Record) bool {
	if record.Offset >= h.judged {
		h.judged = record.Offset + 1
		if h.seen.Has(record) {
			h.copies[record.Offset] = record.FirstArrival
		} else if record.Hash != (queue.Hash{}) {
			h.seen.Add(record)
			h.unsaved = append(h.unsaved, queue.Record{Offset: record.Offset, Hash: record.Hash, Source: record.Source, Arrival: record.Arrival})
		}
	}
	first, isCopy := h.copies[record.Offset]
	record.FirstArrival = first
	return !isCopy || record.Source == queue.Import
}

func (c *claim) marksKey() string { return fmt.Sprintf("%s/%s/%d", c.group, c.topic, c.partition) }

func (c *claim) marksPartition(topic queue.Topic) int32 {
	return c.partition % int32(c.queue.partitions[topic])
}

func (c *claim) loadHistory(ctx context.Context) error {
	h := &c.history
	*h = history{seen: queue.NewSeen(c.queue.options.ImportWindow), judged: c.committed.Resume, copies: map[int64]time.Time{}}
	if c.queue.intakes()[c.topic].kind != 0 {
		return nil // its records have no hash
	}
	key, lineage := c.marksKey(), strconv.FormatUint(c.committed.Lineage, 10)
	for topic, from := range map[queue.Topic]int64{seenLive: c.committed.Seen, seenImports: 0} {
		if err := c.queue.scan(ctx, c.queue.name(topic), c.marksPartition(topic), from, func(e *entry) error {
			before, _ := strconv.ParseInt(e.header(headerBefore), 10, 64)
			if string(e.key) != key || e.header(headerLineage) == lineage && before > c.committed.Resume {
				return nil
			}
			// A backlog is judged by its own arrival times, so no mark is too old to load.
			expiry, err := h.seen.Load(e.value, time.Time{})
			if topic == seenLive {
				h.saved = append(h.saved, savedMarks{e.offset, expiry})
			}
			return err
		}); err != nil {
			return fmt.Errorf("read %s: %w", c.queue.name(topic), err)
		}
	}
	return nil
}

// saveHistory writes the marks of the records before resume, and returns position.Seen.
func (c *claim) saveHistory(ctx context.Context, resume int64) (int64, error) {
	h := &c.history
	due, _ := slices.BinarySearchFunc(h.unsaved, resume, func(r queue.Record, offset int64) int { return int(r.Offset - offset) })
	for records := range slices.Chunk(h.unsaved[:due], marksPerRecord) {
		marks := map[queue.Topic][]byte{}
		for i := range records {
			topic := seenImports
			if r := &records[i]; r.Source != queue.Import {
				if topic = seenLive; r.Arrival.After(h.newest) {
					h.newest = r.Arrival
				}
			}
			marks[topic] = queue.AppendMark(marks[topic], &records[i])
		}
		for topic, value := range marks {
			message := &sarama.ProducerMessage{
				Topic: c.queue.name(topic), Partition: c.marksPartition(topic), Key: sarama.StringEncoder(c.marksKey()), Value: sarama.ByteEncoder(value),
				Headers: []sarama.RecordHeader{
					header(headerVersion, strconv.Itoa(formatVersion)),
					header(headerLineage, strconv.FormatUint(c.committed.Lineage, 10)),
					header(headerBefore, strconv.FormatInt(resume, 10)),
				},
			}
			if err := c.queue.produce(ctx, message); err != nil {
				return 0, errors.Join(queue.ErrUnavailable, err)
			}
			// A producer's retry that Kafka knew for a duplicate has no offset.
			if topic == seenLive {
				h.saved = append(h.saved, savedMarks{max(message.Offset, c.committed.Seen), h.newest.Add(queue.ResendWindow)})
			}
		}
	}
	h.unsaved = slices.Delete(h.unsaved, 0, due)
	maps.DeleteFunc(h.copies, func(offset int64, _ time.Time) bool { return offset < resume })
	for len(h.saved) > 1 && h.saved[0].expiry.Before(h.newest) {
		h.saved = h.saved[1:]
	}
	if len(h.saved) == 0 {
		return c.committed.Seen, nil
	}
	return h.saved[0].offset, nil
}
