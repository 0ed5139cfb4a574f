package block

import (
	"encoding/binary"
	"slices"

	"github.com/vagus/vagus/internal/binio"
	"github.com/vagus/vagus/internal/otlp"
)

// Extras are the fields that most spans lack. They are kept as sent, and left to zstd.

func hasExtras(span *otlp.Span) bool {
	return len(span.TraceState)+len(span.StatusMessage)+len(span.Events)+len(span.Links) > 0 || span.Dropped != otlp.Dropped{}
}

func appendExtras(b []byte, span *otlp.Span) []byte {
	b = binio.AppendBytes(binio.AppendBytes(b, span.TraceState), span.StatusMessage)
	for _, count := range [...]uint32{span.Dropped.Attributes, span.Dropped.Events, span.Dropped.Links} {
		b = binary.AppendUvarint(b, uint64(count))
	}
	for _, list := range [...][][]byte{span.Events, span.Links} {
		b = binary.AppendUvarint(b, uint64(len(list)))
		for _, item := range list {
			b = binio.AppendBytes(b, item)
		}
	}
	return b
}

// readExtras fills in span. Its events and links are added to annotations, which it returns.
func readExtras(in *binio.Reader, span *otlp.Span, annotations [][]byte) [][]byte {
	span.TraceState, span.StatusMessage = in.Bytes(), in.Bytes()
	span.Dropped = otlp.Dropped{Attributes: uint32(in.Uvarint()), Events: uint32(in.Uvarint()), Links: uint32(in.Uvarint())}
	for _, list := range [...]*[][]byte{&span.Events, &span.Links} {
		first := len(annotations)
		for range in.Count() {
			annotations = append(annotations, in.Bytes())
		}
		*list = slices.Clip(annotations[first:])
	}
	return annotations
}
