package block

import (
	"bytes"

	"github.com/zeebo/xxh3"
)

// interner numbers distinct byte strings, each within a group. Unlike a map it holds no
// pointers and allocates nothing per entry, so the garbage collector never looks at it.
type interner struct {
	slots   []uint64 // the hash's high half and an entry's number plus one; zero is free
	entries []interned
	arena   []byte
}

type interned struct{ group, start, end uint32 }

func (t *interner) intern(group uint32, content []byte) (number uint32, added bool) {
	if 2*len(t.entries) >= len(t.slots) {
		t.grow()
	}
	hash := (xxh3.Hash(content) + uint64(group)*0x9E3779B97F4A7C15) >> 32
	mask := uint64(len(t.slots) - 1)
	at := hash & mask
	for ; t.slots[at] != 0; at = (at + 1) & mask {
		if slot := t.slots[at]; slot>>32 == hash {
			if number = uint32(slot) - 1; t.entries[number].group == group && bytes.Equal(t.content(number), content) {
				return number, false
			}
		}
	}
	start := uint32(len(t.arena))
	t.arena = append(t.arena, content...)
	t.entries = append(t.entries, interned{group, start, uint32(len(t.arena))})
	t.slots[at] = hash<<32 | uint64(len(t.entries))
	return uint32(len(t.entries) - 1), true
}

func (t *interner) grow() {
	old := t.slots
	t.slots = make([]uint64, max(64, 2*len(old)))
	mask := uint64(len(t.slots) - 1)
	for _, slot := range old {
		if slot != 0 {
			at := slot >> 32 & mask
			for t.slots[at] != 0 {
				at = (at + 1) & mask
			}
			t.slots[at] = slot
		}
	}
}

func (t *interner) content(number uint32) []byte {
	e := t.entries[number]
	return t.arena[e.start:e.end:e.end]
}

func (t *interner) size() int { return 28*len(t.entries) + len(t.arena) }

func (t *interner) reset() {
	clear(t.slots)
	t.entries, t.arena = t.entries[:0], t.arena[:0]
}
