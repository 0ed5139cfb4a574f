package local

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
)

// splitTraces is the part of the trace index that names traces with more than one piece, in order of hash.
// A long scan reads it once, rather than ask the index about every trace.
type splitTraces struct {
	entries []splitEntry
	starts  []uint32 // where each bucket of hashes begins
}

type splitEntry struct {
	hash   traceHash
	number uint32
	page   uint8
}

// mostSplitSpans bounds the memory of a splitTraces: a larger store asks the index instead.
const mostSplitSpans = 40_000_000

// readSplits may also keep traces of one piece.
func (c *cursor) readSplits(ctx context.Context) (*splitTraces, error) {
	if err := c.iterator(&c.index, prefixTrace); err != nil {
		return nil, err
	}
	var all []splitEntry
	oneGeneration := c.blocks[0].number/blocksPerGeneration == c.blocks[len(c.blocks)-1].number/blocksPerGeneration
	read := 0
	for c.index.SeekGE(generationKey(nil, c.blocks[0].number/blocksPerGeneration)); c.index.Valid(); c.index.Next() {
		if read++; read%(1<<16) == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		key := c.index.Key()
		entry := splitEntry{hash: traceHash(key[5])<<32 | traceHash(binary.BigEndian.Uint32(key[6:]))}
		if entry.number, entry.page = placeOfTraceKey(key); entry.number > c.blocks[len(c.blocks)-1].number {
			continue
		}
		// Within a generation equal hashes lie together, so one that stays alone can go at once.
		if last := len(all) - 1; oneGeneration && last >= 0 && all[last].hash != entry.hash && (last == 0 || all[last-1].hash != all[last].hash) {
			all = all[:last]
		}
		all = append(all, entry)
	}
	if !oneGeneration {
		slices.SortFunc(all, func(a, b splitEntry) int { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.number, b.number)) })
	}
	return newSplitTraces(all), c.index.Error()
}

// bucket is even, as hashes are.
func (s *splitTraces) bucket(hash traceHash) int {
	return int(uint64(hash>>8) * uint64(len(s.starts)-1) >> 32)
}

func newSplitTraces(entries []splitEntry) *splitTraces {
	s := &splitTraces{entries: entries, starts: make([]uint32, len(entries)/2+2)}
	for _, entry := range entries {
		s.starts[s.bucket(entry.hash)+1]++
	}
	for i := range s.starts[1:] {
		s.starts[i+1] += s.starts[i]
	}
	return s
}

// near returns the entries of a hash, and perhaps of its neighbours.
func (s *splitTraces) near(hash traceHash) []splitEntry {
	bucket := s.bucket(hash)
	return s.entries[s.starts[bucket]:s.starts[bucket+1]]
}
