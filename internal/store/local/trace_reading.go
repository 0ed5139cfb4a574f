package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/sampling"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/internal/store/local/block"
)

// Trace implements store.Traces.
func (t *Traces) Trace(ctx context.Context, tenant string, id otlp.TraceID) (*store.Trace, error) {
	trace := &store.Trace{ID: id}
	add := func(piece block.Piece) {
		room := store.MaxTraceSpans - len(trace.Spans)
		trace.Truncated = trace.Truncated || len(piece.Spans) > room
		trace.Spans = append(trace.Spans, piece.Spans[:min(room, len(piece.Spans))]...)
		trace.Verdict = trace.Verdict.Merge(piece.Stamp.Verdict)
	}
	var buffered []block.Piece
	writers, _ := t.snapshot()
	for _, w := range writers {
		w.read(tenant, func(b *block.Builder) {
			if piece, found := b.Piece(id); found {
				buffered = append(buffered, piece)
			}
		})
	}
	places, err := t.placesOf(tenant, id)
	for _, place := range places {
		if err = cmp.Or(err, ctx.Err()); err != nil || trace.Truncated {
			break
		}
		err = t.scanPage(place.block, place.page, block.Everything, func(piece *block.Piece) bool {
			if piece.ID == id {
				add(piece.Clone())
			}
			return piece.ID != id
		})
	}
	for _, piece := range buffered {
		add(piece)
	}
	if err == nil && len(trace.Spans) == 0 {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return trace, nil
}

type place struct {
	block *blockInfo
	page  uint8
}

// placesOf returns the pages that may have a piece of the trace, the oldest first.
func (t *Traces) placesOf(tenant string, id otlp.TraceID) (places []place, err error) {
	_, blocks := t.snapshot()
	if len(blocks) == 0 {
		return nil, nil
	}
	it, err := t.db.NewIter(&pebble.IterOptions{LowerBound: []byte{prefixTrace}, UpperBound: []byte{prefixTrace + 1}})
	if err != nil {
		return nil, err
	}
	hash := hashTrace(tenant, id)
	for generation := blocks[0].number / blocksPerGeneration; generation <= blocks[len(blocks)-1].number/blocksPerGeneration && it.Error() == nil; generation++ {
		prefix := tracePrefix(nil, generation, hash)
		for it.SeekGE(prefix); it.Valid() && bytes.HasPrefix(it.Key(), prefix); it.Next() {
			number, page := placeOfTraceKey(it.Key())
			at, found := slices.BinarySearchFunc(blocks, number, func(b *blockInfo, number uint32) int { return cmp.Compare(b.number, number) })
			if found && blocks[at].tenant == tenant {
				places = append(places, place{blocks[at], page})
			}
		}
	}
	return places, it.Close()
}

// scanPage lends visit the pieces of a page until it returns false. A page that has just expired has none.
func (t *Traces) scanPage(info *blockInfo, page uint8, detail block.Detail, visit func(*block.Piece) bool) error {
	dictionary, err := t.dictionary(info)
	if err != nil || dictionary == nil {
		return err
	}
	scanner := t.scanners.Get().(*block.Scanner)
	defer t.scanners.Put(scanner)
	err = withValue(t.db, pageKey(info.number, page), func(content []byte) error {
		if err := scanner.Open(t.codec, dictionary, content, detail); err != nil {
			return err
		}
		for piece := scanner.Next(); piece != nil && visit(piece); {
			piece = scanner.Next()
		}
		return scanner.Err()
	})
	if err != nil && !errors.Is(err, pebble.ErrNotFound) {
		return fmt.Errorf("read page %d of block %d: %w", page, info.number, err)
	}
	return nil
}

// dictionary returns nil for a block that has just expired.
func (t *Traces) dictionary(info *blockInfo) (dictionary *block.Dictionary, err error) {
	if dictionary = t.dictionaries.get(info.number); dictionary != nil {
		return dictionary, nil
	}
	err = withValue(t.db, pageKey(info.number, dictionaryPage), func(encoded []byte) error {
		dictionary, err = block.ReadDictionary(t.codec, encoded)
		return err
	})
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the dictionary of block %d: %w", info.number, err)
	}
	t.dictionaries.put(info.number, dictionary)
	return dictionary, nil
}

// dictionaryCache evicts at random, so that one long scan does not push out all the rest.
type dictionaryCache struct {
	mu      sync.Mutex
	entries map[uint32]*block.Dictionary
	size    int
}

const dictionaryCacheBytes = 32 << 20

func (c *dictionaryCache) get(number uint32) *block.Dictionary {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[number]
}

func (c *dictionaryCache) put(number uint32, dictionary *block.Dictionary) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[uint32]*block.Dictionary{}
	} else if c.entries[number] != nil {
		return
	}
	for victim, entry := range c.entries {
		if c.size+dictionary.Size <= dictionaryCacheBytes {
			break
		}
		c.size -= entry.Size
		delete(c.entries, victim)
	}
	c.entries[number], c.size = dictionary, c.size+dictionary.Size
}

// Kept implements store.Traces. It covers every partition.
func (t *Traces) Kept(ctx context.Context, _ int32, since time.Time) iter.Seq2[store.KeptTrace, error] {
	return func(yield func(store.KeptTrace, error) bool) {
		_, blocks := t.snapshot()
		for _, info := range blocks {
			if !info.sampled || info.arrival.Before(since) {
				continue
			}
			more := true
			dictionary, err := t.dictionary(info)
			for page := 0; err == nil && more && dictionary != nil && page < len(dictionary.Pages); page++ {
				err = cmp.Or(ctx.Err(), t.scanPage(info, uint8(page), block.Outlines, func(piece *block.Piece) bool {
					if stamp := piece.Stamp; stamp.Verdict.Reason < sampling.All && stamp.Arrival >= since.Unix() {
						more = yield(store.KeptTrace{Tenant: info.tenant, ID: piece.ID, Verdict: stamp.Verdict, Arrival: time.Unix(stamp.Arrival, 0)}, nil)
					}
					return more
				}))
			}
			if more && err != nil {
				yield(store.KeptTrace{}, err)
			}
			if !more || err != nil {
				return
			}
		}
	}
}
