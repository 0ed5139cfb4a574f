package block

import (
	"slices"

	"github.com/vagus/vagus/internal/otlp"
)

// Page is a Scanner that keeps what it has read: its pieces are valid until the next Open.
// It decodes no further than it is asked to. The zero value is ready to Open.
type Page struct {
	scanner Scanner
	content []byte
	pieces  []Piece

	// These back the pieces. What does not fit goes to the heap, and they grow for the next page.
	spans               []otlp.Span
	attributes          otlp.Attributes
	attributesOfLastUse int
}

// Projection lists, for each shape of one Dictionary, the columns to read.
type Projection [][]column

// Project chooses the attributes that have one of some keys.
func (d *Dictionary) Project(keys []string) Projection {
	projection := make(Projection, len(d.shapes))
	for i := range d.shapes {
		for _, c := range d.shapes[i].columns {
			if c.skipped = !slices.Contains(keys, string(d.keys[c.key].name)); !c.skipped || c.constant == 0 {
				projection[i] = append(projection[i], c)
			}
		}
	}
	return projection
}

// Open starts on a copy of a page. Only Projected needs a projection.
func (p *Page) Open(codec *Codec, dictionary *Dictionary, page []byte, detail Detail, projection Projection) error {
	p.content, p.pieces = append(p.content[:0], page...), p.pieces[:0]
	p.spans = slices.Grow(p.spans, pageSpans+pageSpans/4)
	p.attributes, p.attributesOfLastUse = slices.Grow(p.attributes, min(p.attributesOfLastUse, 32*pageSpans)), 0
	p.scanner.piece = pieceBuffer{Piece: Piece{Spans: p.spans}, attributes: p.attributes}
	err := p.scanner.Open(codec, dictionary, p.content, detail)
	p.scanner.projection = projection
	return err
}

// Piece returns the piece at an index, which counts up from zero. It is nil past the end, and on damage.
func (p *Page) Piece(index int) *Piece {
	for index >= len(p.pieces) {
		next := p.scanner.Next()
		if next == nil {
			return nil
		}
		p.pieces = append(p.pieces, Piece{ID: next.ID, Stamp: next.Stamp, Spans: slices.Clip(next.Spans)})
		used := &p.scanner.piece
		p.attributesOfLastUse += len(used.attributes)
		used.Spans, used.attributes, used.annotations = used.Spans[len(used.Spans):], used.attributes[len(used.attributes):], used.annotations[len(used.annotations):]
	}
	return &p.pieces[index]
}

// Find returns the piece of a trace, or nil.
func (p *Page) Find(id otlp.TraceID) *Piece {
	for index := 0; ; index++ {
		if piece := p.Piece(index); piece == nil || piece.ID == id {
			return piece
		}
	}
}

// Err reports damage found so far.
func (p *Page) Err() error { return p.scanner.Err() }
