package forward

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/stats"
)

// Spool is a queue with a budget. When it is full it refuses what is new, in a way that senders
// retry and that pauses the reading of logs, so nothing that was acknowledged is ever lost.
type Spool struct {
	queue.Queue
	Budget int64
	// Measure returns the bytes on disk.
	Measure func() int64
	Stats   *stats.Stats

	mu       sync.Mutex
	atMost   int64 // the last measure, and all that was let in since, before compression
	measured time.Time
}

// Append implements queue.Queue.
func (s *Spool) Append(ctx context.Context, records []queue.Record) error {
	size := 0
	for i := range records {
		size += len(records[i].Value)
	}
	if size > 0 && !s.reserve(int64(size)) {
		s.Stats.Dropped(stats.Bytes, "spool_full", size)
		return fmt.Errorf("%w: the agent's spool has reached its budget of %s (forward.spool)", queue.ErrUnavailable, humanize.IBytes(uint64(s.Budget)))
	}
	return s.Queue.Append(ctx, records)
}

// reserve looks at the disk only when the estimate says that there is no room.
func (s *Spool) reserve(size int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.measured.IsZero() || s.atMost >= s.Budget && time.Since(s.measured) > 10*time.Millisecond {
		s.atMost, s.measured = s.Measure(), time.Now()
	}
	if s.atMost >= s.Budget {
		return false
	}
	s.atMost += size
	return true
}
