package collector

import (
	"context"
	"time"

	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/stats"
)

// lookback is the second cursor, with the records that it has yet to visit: those that
// had spans which the first did not store. A site that keeps everything never opens it.
type lookback struct {
	waiting []undecided
	cursor  queue.Cursor
}

type undecided struct {
	offset  int64
	arrival time.Time
	spans   int
}

func (l *lookback) add(record *queue.Record, spans int) {
	if spans > 0 {
		l.waiting = append(l.waiting, undecided{record.Offset, record.Arrival, spans})
	}
}

// oldest is the first offset that is still needed.
func (l *lookback) oldest(next int64) int64 {
	if len(l.waiting) > 0 {
		return l.waiting[0].offset
	}
	return next
}

func (l *lookback) close() {
	if l.cursor != nil {
		_ = l.cursor.Close() // it only read
		l.cursor = nil
	}
}

// lookBack visits the records that arrived more than sampling.Lookback before now.
func (p *partition) lookBack(ctx context.Context, now time.Time) (err error) {
	l := &p.lookback
	for len(l.waiting) > 0 && now.Sub(l.waiting[0].arrival) > sampling.Lookback {
		if l.cursor == nil {
			if l.cursor, err = p.claim.Read(ctx, l.waiting[0].offset); err != nil {
				return err
			}
		}
		if err := p.revisitNext(ctx); err != nil {
			return err
		}
		if p.writer.Full() {
			if err := p.whileOwner(ctx, p.writer.Sync); err != nil {
				return err
			}
		}
	}
	if len(l.waiting) == 0 {
		l.close()
	}
	return nil
}

func (p *partition) revisitNext(ctx context.Context) error {
	l := &p.lookback
	// The record was there a moment ago. If the queue has lost it since, do not wait for ever.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	record, err := l.cursor.Next(ctx)
	for ; err == nil && len(l.waiting) > 0 && l.waiting[0].offset <= record.Offset; l.waiting = l.waiting[1:] {
		p.kept = p.kept[:0]
		if l.waiting[0].offset == record.Offset {
			spans, _ := p.decoder.Decode(record.Value) // the first cursor has decoded it
			p.kept = p.sampler.revisit(&record, spans, p.kept)
		}
		if dropped := l.waiting[0].spans - len(p.kept); dropped > 0 {
			p.sampler.droppedUntil = max(p.sampler.droppedUntil, l.waiting[0].arrival.Unix()+1)
			p.options.Stats.Dropped(stats.Spans, "sampled_out", dropped)
		}
		p.store(&record)
	}
	return err
}
