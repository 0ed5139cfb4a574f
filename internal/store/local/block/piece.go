package block

import (
	"bytes"
	"slices"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/sampling"
)

// Stamp says why and when a piece was stored.
type Stamp struct {
	Verdict sampling.Verdict
	Arrival int64 // of its newest span, in Unix seconds
}

// Piece is the spans that one block has of one trace.
type Piece struct {
	ID    otlp.TraceID
	Stamp Stamp
	Spans []otlp.Span
}

// Clone returns the piece in memory of its own, but for the scopes, which never change.
func (p *Piece) Clone() Piece {
	var size, attributeCount int
	for i := range p.Spans {
		span := &p.Spans[i]
		size += len(span.Name) + len(span.TraceState) + len(span.StatusMessage)
		for _, a := range span.Attributes {
			size += len(a.Key) + len(a.Value)
		}
		attributeCount += len(span.Attributes)
	}
	arena, attributes := make([]byte, 0, size), make(otlp.Attributes, 0, attributeCount)
	own := func(b []byte) []byte {
		arena = append(arena, b...)
		return slices.Clip(arena[len(arena)-len(b):])
	}
	ownAll := func(list [][]byte) (copies [][]byte) {
		for _, item := range list {
			copies = append(copies, bytes.Clone(item))
		}
		return copies
	}
	clone := Piece{ID: p.ID, Stamp: p.Stamp, Spans: slices.Clone(p.Spans)}
	for i := range clone.Spans {
		span := &clone.Spans[i]
		span.Name, span.TraceState, span.StatusMessage = own(span.Name), own(span.TraceState), own(span.StatusMessage)
		span.Events, span.Links = ownAll(span.Events), ownAll(span.Links)
		for _, a := range span.Attributes {
			attributes = append(attributes, otlp.Attribute{Key: own(a.Key), Value: own(a.Value)})
		}
		span.Attributes = slices.Clip(attributes[len(attributes)-len(span.Attributes):])
	}
	return clone
}

// pieceBuffer is the memory behind a Piece.
type pieceBuffer struct {
	Piece
	attributes  otlp.Attributes
	annotations [][]byte // events and links
}

func (p *pieceBuffer) begin(id otlp.TraceID, stamp Stamp, spans int) {
	p.ID, p.Stamp, p.Spans = id, stamp, slices.Grow(p.Spans[:0], spans)[:spans]
	p.attributes, p.annotations = p.attributes[:0], p.annotations[:0]
}
