package local

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/vagus/vagus/internal/binio"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store/local/block"
)

// Traces implements store.Traces.
type Traces struct {
	options      Options
	db           *pebble.DB
	codec        *block.Codec
	dictionaries dictionaryCache
	spare        sync.Pool // of *block.Page

	// changing lets one block be added, or some deleted, at a time.
	changing   sync.Mutex
	nextNumber uint32

	mu      sync.RWMutex
	blocks  []*blockInfo // by number; readers may keep the slice
	writers []*traceWriter
	horizon time.Time
}

// OpenTraces opens or makes the trace store.
func OpenTraces(options Options) (*Traces, error) {
	codec, err := block.NewCodec()
	if err != nil {
		return nil, err
	}
	// The queue is the write-ahead log, and each block is flushed as it is written.
	tuning := &pebble.Options{DisableWAL: true, CacheSize: 8 << 20, MemTableSize: 1 << 20, L0CompactionThreshold: 4}
	tuning.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	db, err := openDatabase(options, tuning)
	if err != nil {
		return nil, err
	}
	t := &Traces{options: options, db: db, codec: codec}
	t.spare.New = func() any { return new(block.Page) }
	if err := t.load(); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return t, nil
}

func (t *Traces) load() error {
	return scan(t.db, []byte{prefixBlock}, []byte{prefixHorizon + 1}, func(key, value []byte) error {
		if key[0] == prefixHorizon {
			in := binio.NewReader(value)
			t.horizon, t.nextNumber = time.UnixMilli(in.Varint()), max(t.nextNumber, uint32(in.Uvarint()))
			return in.Err()
		}
		info, err := decodeBlockInfo(key, value)
		t.blocks, t.nextNumber = append(t.blocks, info), info.number+1
		return err
	})
}

// Close needs every writer to be closed and every search to have ended.
func (t *Traces) Close() error { return t.db.Close() }

func (t *Traces) snapshot() (writers []*traceWriter, blocks []*blockInfo) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.writers, t.blocks
}

// Bytes is the size of the stored blocks with their indexes.
func (t *Traces) Bytes() (bytes int64) {
	_, blocks := t.snapshot()
	for _, info := range blocks {
		bytes += info.bytes
	}
	return bytes
}

// Horizon implements store.Traces.
func (t *Traces) Horizon(context.Context) (time.Time, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.horizon, nil
}

// Expire implements store.Traces. Blocks go in the order in which they were written.
func (t *Traces) Expire(ctx context.Context, now time.Time) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	var excess, evicted int64
	if t.options.Budget != nil {
		excess = t.Bytes() - t.options.Budget()
	}
	_, blocks := t.snapshot()
	horizon, _ := t.Horizon(ctx)
	kept := blocks
	for ; len(kept) > 0; kept = kept[1:] {
		oldest := kept[0]
		if now.Sub(oldest.arrival) <= t.options.Retention {
			if excess <= 0 {
				break
			}
			evicted += oldest.spans
		}
		excess -= oldest.bytes
		if oldest.arrival.After(horizon) {
			horizon = oldest.arrival
		}
	}
	if len(kept) == len(blocks) {
		return nil
	}
	t.mu.Lock()
	t.blocks, t.horizon = kept, horizon.Add(time.Millisecond)
	t.mu.Unlock()
	t.options.Stats.Dropped(stats.Spans, "disk_budget", int(evicted))
	return t.deleteBefore(ctx, blocks[len(blocks)-len(kept)-1].number+1, horizon.Add(time.Millisecond))
}

// deleteBefore deletes the blocks below a number, and the runs of the indexes that only they were in.
func (t *Traces) deleteBefore(ctx context.Context, number uint32, horizon time.Time) error {
	generation, group := number/blocksPerGeneration, number/blocksPerGroup
	if number == t.nextNumber { // nothing is left, so the last runs go too
		generation, group = generation+1, group+1
	}
	batch := t.db.NewBatch()
	defer batch.Close()
	err := errors.Join(
		batch.DeleteRange(generationKey(nil, 0), generationKey(nil, generation), nil),
		batch.DeleteRange(blockKey(0), blockKey(number), nil),
		batch.Set([]byte{prefixHorizon}, binary.AppendUvarint(binary.AppendVarint(nil, horizon.UnixMilli()), uint64(number)), nil),
		batch.DeleteRange(shardPrefix(0, 0), shardPrefix(group, 0), nil),
		batch.DeleteRange(pageKey(number-1, 0), []byte{prefixPage + 1}, nil),
	)
	if err != nil {
		return err
	}
	if err := batch.Commit(pebble.NoSync); err != nil {
		return err
	}
	return flush(ctx, t.db)
}
