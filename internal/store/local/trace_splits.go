package local

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
)

// splitTraces is the part of the trace index that names traces with more than one piece, in order of hash.
// A long scan reads it once, rather than ask the index about every trace.
type splitTraces []splitEntry

type splitEntry struct {
	hash   traceHash
	number uint32
	page   uint8
}

// mostSplitSpans bounds the memory of a splitTraces: a larger store asks the index instead.
const mostSplitSpans = 40_000_000

// readSplits may also keep traces of one piece.
func (c *cursor) readSplits(ctx context.Context) (splitTraces, error) {
	if err := c.iterator(&c.index, prefixTrace); err != nil {
		return nil, err
	}
	all := splitTraces{}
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
	return all, c.index.Error()
}

// find starts where the hash would be if hashes were evenly spread, which they nearly are.
func (s splitTraces) find(hash traceHash) splitTraces {
	low, high := 0, len(s)
	for step, at := 16, int(uint64(hash>>8)*uint64(len(s))>>32); low <= at && at < high; step *= 2 {
		if s[at].hash < hash {
			low, at = at+1, at+step
		} else {
			high, at = at, at-step
		}
	}
	first, _ := slices.BinarySearchFunc(s[low:high], hash, func(e splitEntry, hash traceHash) int { return cmp.Compare(e.hash, hash) })
	first += low
	end := first
	for end < len(s) && s[end].hash == hash {
		end++
	}
	return s[first:end]
}
