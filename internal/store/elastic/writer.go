package elastic

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"
	"github.com/zeebo/xxh3"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/store"
)

// fullBytes of OTLP fill a writer. The more it holds, the fewer pieces a trace is in.
const fullBytes = 16 << 20

// writer implements store.TraceWriter.
//
// A replay groups spans differently from the first time, so ids alone cannot
// keep it from storing them twice. Up to the latest arrival that the partition
// has stored, the writer therefore looks each trace up and leaves out what is there.
type writer struct {
	store       *Store
	partition   int32
	storedUntil time.Time
	indexes     map[string]bool // known to exist
	documents   documentWriter

	encoder otlp.Encoder
	pieces  []*piece
	open    map[traceKey]*piece
	bytes   int
	err     error
}

type traceKey struct {
	tenant string
	id     otlp.TraceID
}

// Writer implements store.Traces.
func (s *Store) Writer(ctx context.Context, partition int32) (store.TraceWriter, error) {
	// The last writer's final documents may not be searchable yet.
	if _, err := call[struct{}](ctx, s, esapi.IndicesRefreshRequest{Index: s.allIndexes()}); err != nil {
		return nil, err
	}
	latest, err := s.search(ctx, s.allIndexes(), object{
		"size": 1, "_source": false, "query": is("partition", partition), "sort": []object{{"arrival": "desc"}},
	})
	if err != nil {
		return nil, err
	}
	w := &writer{store: s, partition: partition, indexes: map[string]bool{}, documents: documentWriter{store: s}, open: map[traceKey]*piece{}}
	if len(latest) > 0 {
		w.storedUntil = time.UnixMilli(latest[0].sortNumber(0) + 1)
	}
	return w, nil
}

func (w *writer) Add(batch store.Batch) {
	for _, kept := range batch.Spans {
		w.encoder.Add(kept.Span)
	}
	owned := w.encoder.Take()
	w.bytes += len(owned)
	rest := batch.Spans
	// Only the encoding is kept: decoded spans would take twice its memory.
	w.err = cmp.Or(w.err, w.documents.decoder.Walk(owned, func(s *otlp.Span) error {
		key := traceKey{batch.Tenant, s.TraceID}
		p := w.open[key]
		if p == nil || p.bytes+len(s.Raw) > maxPieceBytes {
			p = &piece{tenant: key.tenant, trace: key.id}
			w.open[key], w.pieces = p, append(w.pieces, p)
		}
		if batch.Arrival.After(p.arrival) {
			p.arrival = batch.Arrival
		}
		p.suspect = p.suspect || batch.Arrival.Before(w.storedUntil)
		p.verdict, p.offset, rest = p.verdict.Merge(rest[0].Verdict), batch.Offset, rest[1:]
		p.spans, p.bytes = append(p.spans, encodedSpan{s.Scope, s.Raw}), p.bytes+len(s.Raw)
		return nil
	}))
}

func (w *writer) Full() bool { return w.bytes >= fullBytes }

// Publish shares the index's next refresh with the other writers.
func (w *writer) Publish(ctx context.Context) error { return w.flush(ctx, "wait_for") }

// Sync cannot afford that wait, as it is called when the writer is full.
func (w *writer) Sync(ctx context.Context) error { return w.flush(ctx, "true") }

func (w *writer) Close() {}

func (w *writer) flush(ctx context.Context, refresh string) error {
	if w.err != nil || len(w.pieces) == 0 {
		return w.err
	}
	if err := w.leaveOutStored(ctx); err != nil {
		return err
	}
	var documents []document
	for _, p := range w.pieces {
		if len(p.spans) == 0 {
			continue
		}
		d, err := w.documents.write(p, w.partition)
		if err == nil && !w.indexes[d.index] {
			err = w.store.createIndex(ctx, d.index)
		}
		if err != nil {
			return err
		}
		w.indexes[d.index], documents = true, append(documents, d)
	}
	if err := w.deliver(ctx, documents, refresh); err != nil {
		return err
	}
	clear(w.open)
	w.pieces, w.bytes = nil, 0
	return nil
}

func (w *writer) leaveOutStored(ctx context.Context) error {
	suspects := map[string]map[otlp.TraceID][]*piece{}
	for _, p := range w.pieces {
		if p.suspect {
			if suspects[p.tenant] == nil {
				suspects[p.tenant] = map[otlp.TraceID][]*piece{}
			}
			suspects[p.tenant][p.trace] = append(suspects[p.tenant][p.trace], p)
		}
	}
	for tenant, pieces := range suspects {
		for ids := range slices.Chunk(slices.Collect(maps.Keys(pieces)), 500) {
			stored, err := w.store.traces(ctx, tenant, ids)
			if err != nil {
				return err
			}
			for id, trace := range stored {
				present := make(map[uint64]bool, len(trace.Spans))
				for i := range trace.Spans {
					present[identity(trace.Spans[i].Scope, trace.Spans[i].Raw)] = true
				}
				for _, p := range pieces[id] {
					p.spans = slices.DeleteFunc(p.spans, func(s encodedSpan) bool { return present[identity(s.scope, s.raw)] })
				}
			}
		}
	}
	return nil
}

func identity(scope *otlp.Scope, span []byte) uint64 {
	return xxh3.HashSeed(span, xxh3.HashSeed(scope.Raw, xxh3.Hash(scope.Resource.Raw)))
}
