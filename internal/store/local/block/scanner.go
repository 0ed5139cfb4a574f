package block

import (
	"errors"
	"slices"

	"github.com/vagus/vagus/internal/binio"
	"github.com/vagus/vagus/internal/otlp"
)

// Detail says how much of each span a Scanner decodes.
type Detail int

const (
	// Outlines gives ids, times, name, kind, status and service. The Scope is
	// one of the service's, and perhaps not the span's own.
	Outlines Detail = iota
	// Projected is Everything, but for the span's attributes that the Projection leaves out.
	Projected
	// Everything gives the span as it was added.
	Everything
)

// Scanner reads the pieces of a page, the latest first. The zero value is ready to Open.
// It reuses its memory: a piece is valid until the next Next or Open.
type Scanner struct {
	dictionary *Dictionary
	detail     Detail
	projection Projection // set after Open, for Projected

	ids, structure, codes, text, extras binio.Reader
	times, numbers                      numberReader

	streams [6][]byte // decompressed
	inlined []otlp.Value
	arena   []byte // for inlined values that are not in the text stream as they stand
	start   uint64 // of the last piece
	begun   bool
	piece   pieceBuffer
}

// Open starts on a page, which must not change while it is read. The pieces do not point into it.
func (s *Scanner) Open(codec *Codec, dictionary *Dictionary, page []byte, detail Detail) error {
	in := binio.NewReader(page)
	next := 0
	stream := func() binio.Reader {
		s.streams[next] = codec.readCompressed(&in, s.streams[next])
		next++
		return binio.NewReader(s.streams[next-1])
	}
	*s = Scanner{dictionary: dictionary, detail: detail, streams: s.streams, inlined: s.inlined[:0], arena: s.arena[:0], piece: s.piece}
	s.ids, s.times.packed = binio.NewReader(in.Bytes()), in.Bytes()
	s.structure, s.times.widths = stream(), stream()
	if detail != Outlines {
		s.numbers.packed = in.Bytes()
		s.numbers.widths, s.codes, s.text, s.extras = stream(), stream(), stream(), stream()
	}
	return in.Err()
}

// Err reports damage found so far.
func (s *Scanner) Err() error {
	return errors.Join(s.ids.Err(), s.structure.Err(), s.times.widths.Err(), s.numbers.widths.Err(), s.codes.Err(), s.text.Err(), s.extras.Err())
}

// Next returns nil at the end of the page, and on damage.
func (s *Scanner) Next() *Piece {
	if s.structure.Len() == 0 {
		return nil
	}
	var id otlp.TraceID
	copy(id[:], s.ids.Take(len(id)))
	s.piece.begin(id, pick(&s.structure, s.dictionary.stamps), s.structure.Below(s.ids.Len()/8+1))
	if distance := s.times.read(); s.begun {
		s.start -= distance
	} else {
		s.start, s.begun = distance, true
	}
	start := s.start
	for i := range s.piece.Spans {
		number := s.structure.Below(len(s.dictionary.shapes))
		if s.structure.Err() != nil {
			return nil
		}
		shape, span := &s.dictionary.shapes[number], &s.piece.Spans[i]
		*span = otlp.Span{Scope: shape.scopes[0], TraceID: id, ID: otlp.SpanID(s.ids.Uint64())}
		shape.fill(span)
		switch code := s.structure.Below(parentJustBefore + i); code {
		case parentNone:
		case parentElsewhere:
			span.ParentID = otlp.SpanID(s.ids.Uint64())
		default:
			span.ParentID = s.piece.Spans[i-1-(code-parentJustBefore)].ID
		}
		if i > 0 {
			start += s.times.read()
		}
		span.Start, span.End = start, start+s.times.read()
		switch s.detail {
		case Everything:
			s.readDetails(shape, shape.columns, span)
		case Projected:
			s.readDetails(shape, s.projection[number], span)
		}
	}
	if s.Err() != nil {
		return nil
	}
	return &s.piece.Piece
}

func (s *Scanner) readDetails(shape *shape, columns []column, span *otlp.Span) {
	if len(shape.scopes) > 1 {
		span.Scope = pick(&s.codes, shape.scopes)
	}
	first := len(s.piece.attributes)
	for _, c := range columns {
		k := &s.dictionary.keys[c.key]
		var value otlp.Value
		if c.constant > 0 {
			value = k.value(int(c.constant - 1))
		} else if value = s.readValue(k); c.skipped {
			continue
		}
		s.piece.attributes = append(s.piece.attributes, otlp.Attribute{Key: k.name, Value: value})
	}
	span.Attributes = slices.Clip(s.piece.attributes[first:])
	if shape.hasExtras {
		s.piece.annotations = readExtras(&s.extras, span, s.piece.annotations)
	}
}

func (s *Scanner) readValue(k *key) otlp.Value {
	first := len(s.arena)
	switch code := s.codes.Below(valueCommonest + len(k.ends) - 1); code {
	case valueText:
		s.inlined = append(s.inlined, s.text.Bytes())
	case valueInteger:
		s.arena = otlp.AppendIntValue(s.arena, int64(s.numbers.read()))
		s.inlined = append(s.inlined, slices.Clip(s.arena[first:]))
	case valueRepeated:
		if distance := s.codes.Below(len(s.inlined)); distance < len(s.inlined) {
			return s.inlined[len(s.inlined)-1-distance]
		}
		return nil
	default:
		return k.value(code - valueCommonest)
	}
	return s.inlined[len(s.inlined)-1]
}
