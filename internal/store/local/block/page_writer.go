package block

import (
	"encoding/binary"
	"slices"

	"github.com/vagus/vagus/internal/binio"
	"github.com/vagus/vagus/internal/otlp"
)

// Codes for a span's parent. Higher ones count back through the spans of the piece.
const (
	parentNone = iota
	parentElsewhere
	parentJustBefore
)

// Codes for an attribute's value. Higher ones are ranks in the key's dictionary values.
const (
	valueText     = iota // encoded, in the text stream
	valueInteger         // in the number stream
	valueRepeated        // one of the page's earlier values; a distance follows
	valueCommonest
)

// pageWriter holds the streams of the page being written. Like goes with like, which compresses best.
type pageWriter struct {
	ids, structure, codes, text, extras []byte
	times, numbers                      numberWriter

	number      uint8
	inlined     uint32 // values so far that are not in the dictionary
	summary     Summary
	spanIDs     []otlp.SpanID
	placeOf     map[otlp.SpanID]int
	placed      int // how many of spanIDs placeOf covers
	annotations [][]byte
}

// writePage encodes some pieces, whose rows come first in rows, and returns the other rows.
func (s *sealer) writePage(number uint8, pieces, rows []uint32) []uint32 {
	w := &s.page
	w.ids, w.structure, w.codes, w.text, w.extras = w.ids[:0], w.structure[:0], w.codes[:0], w.text[:0], w.extras[:0]
	w.number, w.inlined, w.summary = number, 0, emptySummary()
	var previousStart uint64
	for i, at := range pieces {
		piece := &s.pieces[at]
		if i == 0 {
			w.times.write(piece.start)
		} else {
			w.times.write(previousStart - piece.start)
		}
		s.writePiece(piece, rows[:piece.rows])
		previousStart, rows = piece.start, rows[piece.rows:]
		s.block.Traces = append(s.block.Traces, TracePage{piece.id, number})
	}
	timeWidths, timeBits := w.times.finish()
	numberWidths, numberBits := w.numbers.finish()
	s.output = binio.AppendBytes(binio.AppendBytes(s.output, w.ids), timeBits)
	for _, stream := range [...][]byte{w.structure, timeWidths} {
		s.output = s.codec.appendCompressed(s.output, stream)
	}
	s.output = binio.AppendBytes(s.output, numberBits)
	for _, stream := range [...][]byte{numberWidths, w.codes, w.text, w.extras} {
		s.output = s.codec.appendCompressed(s.output, stream)
	}
	s.summaries = append(s.summaries, w.summary)
	s.block.add(w.summary)
	return rows
}

func (s *sealer) writePiece(piece *builtPiece, rows []uint32) {
	w := &s.page
	stamp, known := s.stampOf[piece.stamp]
	if !known {
		stamp = uint64(len(s.stamps))
		s.stampOf[piece.stamp], s.stamps = stamp, append(s.stamps, piece.stamp)
	}
	w.ids = append(w.ids, piece.id[:]...)
	w.structure = binary.AppendUvarint(binary.AppendUvarint(w.structure, stamp), uint64(len(rows)))
	w.spanIDs, w.placeOf = w.spanIDs[:0], nil
	previousStart := piece.start
	for i, at := range rows {
		r := &s.rows[at]
		shape := &s.shapes[r.shape]
		w.structure = binary.AppendUvarint(w.structure, uint64(r.shape))
		w.writeIDs(r)
		if i > 0 {
			w.times.write(r.start - previousStart)
		}
		w.times.write(r.end - r.start) // wraps around for a span that ends before it starts, and back on reading
		previousStart = r.start
		w.summary.add(Summary{r.start, r.start, otlp.Duration(r.start, r.end), shape.status == otlp.StatusError})
		if len(shape.scopes) > 1 {
			w.codes = binary.AppendUvarint(w.codes, uint64(r.scope))
		}
		for c, value := range s.valuesOf(r) {
			s.writeValue(shape.columns[c], value)
		}
		if shape.hasExtras {
			s.writeExtras(s.extras[r.extras:])
		}
	}
}

func (w *pageWriter) writeIDs(r *row) {
	w.ids = binary.LittleEndian.AppendUint64(w.ids, uint64(r.id))
	code := parentNone
	if r.parent != 0 {
		if place := w.place(r.parent); place >= 0 {
			code = parentJustBefore + len(w.spanIDs) - 1 - place
		} else {
			code, w.ids = parentElsewhere, binary.LittleEndian.AppendUint64(w.ids, uint64(r.parent))
		}
	}
	w.structure = binary.AppendUvarint(w.structure, uint64(code))
	w.spanIDs = append(w.spanIDs, r.id)
}

// place finds a span among those written of this piece, or returns -1.
func (w *pageWriter) place(id otlp.SpanID) int {
	const scanned = 64 // past this many, a scan for each span would be quadratic
	if place := slices.Index(w.spanIDs[:min(len(w.spanIDs), scanned)], id); place >= 0 || len(w.spanIDs) <= scanned {
		return place
	}
	if w.placeOf == nil {
		w.placeOf, w.placed = map[otlp.SpanID]int{}, scanned
	}
	for ; w.placed < len(w.spanIDs); w.placed++ {
		w.placeOf[w.spanIDs[w.placed]] = w.placed
	}
	if place, found := w.placeOf[id]; found {
		return place
	}
	return -1
}

func (s *sealer) writeValue(column builtColumn, value uint32) {
	w, use := &s.page, &s.uses[value]
	firstInPage := use.put != w.number+1
	if use.put = w.number + 1; firstInPage && use.pages <= maxListedPages {
		s.terms.addValue(s.seeds[column.key], s.values.content(value), w.number)
	}
	switch {
	case use.rank > 0:
		if column.varies {
			w.codes = binary.AppendUvarint(w.codes, uint64(valueCommonest+use.rank-1))
		}
	case !firstInPage:
		w.codes = binary.AppendUvarint(append(w.codes, valueRepeated), uint64(w.inlined-1-use.inline))
	default:
		use.inline = w.inlined
		w.inlined++
		w.writeInline(s.values.content(value))
	}
}

func (w *pageWriter) writeInline(value otlp.Value) {
	var canonical [16]byte
	if number := value.Int(); slices.Equal(value, otlp.AppendIntValue(canonical[:0], number)) {
		w.codes = append(w.codes, valueInteger)
		w.numbers.write(uint64(number))
		return
	}
	w.codes, w.text = append(w.codes, valueText), binio.AppendBytes(w.text, []byte(value))
}

// writeExtras copies the extras that encoded begins with, and indexes the attributes in them.
func (s *sealer) writeExtras(encoded []byte) {
	w, in := &s.page, binio.NewReader(encoded)
	var span otlp.Span
	w.annotations = readExtras(&in, &span, w.annotations[:0])
	w.extras = append(w.extras, encoded[:len(encoded)-in.Len()]...)
	for a := range span.AnnotationAttributes() {
		s.terms.addValue(keySeed(a.Key), a.Value, w.number)
	}
}
