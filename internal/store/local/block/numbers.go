package block

import (
	"encoding/binary"
	"math/bits"

	"github.com/vagus/vagus/internal/binio"
)

// A number is split in two: its width in bits, which is predictable and so is compressed,
// and the bits below the highest, which are noise and so are packed as they are.
// Whole microseconds and milliseconds are marked in the width, and lose their zeros.
const (
	widths            = 65
	thousands         = widths
	millions          = 2 * widths
	mostBitsAtOneTime = 56
)

type numberWriter struct {
	widths, packed []byte
	pending        uint64
	pendingBits    uint
}

func (w *numberWriter) write(value uint64) {
	unit := 0
	if value%1000 == 0 && value != 0 {
		if value, unit = value/1000, thousands; value%1000 == 0 {
			value, unit = value/1000, millions
		}
	}
	width := bits.Len64(value)
	w.widths = append(w.widths, byte(unit+width))
	if width > 1 {
		w.pack(value, uint(width-1))
	}
}

// pack writes the low n bits of value.
func (w *numberWriter) pack(value uint64, n uint) {
	if n < 64 {
		value &= 1<<n - 1
	}
	w.pending |= value << w.pendingBits
	if w.pendingBits += n; w.pendingBits >= 64 {
		w.packed = binary.LittleEndian.AppendUint64(w.packed, w.pending)
		w.pendingBits -= 64
		w.pending = value >> (n - w.pendingBits)
	}
}

// finish returns the packed bits. The writer is then empty, and its next use overwrites them.
func (w *numberWriter) finish() (widths, packed []byte) {
	widths = w.widths
	packed = binary.LittleEndian.AppendUint64(w.packed, w.pending)[:len(w.packed)+int(w.pendingBits+7)/8]
	*w = numberWriter{widths: widths[:0], packed: packed[:0]}
	return widths, packed
}

type numberReader struct {
	widths binio.Reader
	packed []byte
	bit    uint
}

func (r *numberReader) read() uint64 {
	width, unit := uint(r.widths.Byte()), uint64(1)
	for ; width >= widths; width -= widths {
		unit *= 1000
	}
	if width == 0 {
		return 0
	}
	return (1<<(width-1) | r.unpack(width-1)) * unit
}

func (r *numberReader) unpack(n uint) uint64 {
	if n > mostBitsAtOneTime {
		return r.unpack(32) | r.unpack(n-32)<<32
	}
	at, shift := r.bit/8, r.bit%8
	r.bit += n
	if at+8 <= uint(len(r.packed)) {
		return binary.LittleEndian.Uint64(r.packed[at:]) >> shift & (1<<n - 1)
	}
	if r.bit > 8*uint(len(r.packed)) {
		r.widths.Fail()
		return 0
	}
	var last [8]byte
	copy(last[:], r.packed[at:])
	return binary.LittleEndian.Uint64(last[:]) >> shift & (1<<n - 1)
}
