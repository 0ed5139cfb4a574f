// Package otlpjson turns OTLP/JSON into OTLP protobuf in one pass, without
// building an object per span.
//
// Fields come out in the order of the JSON keys. Unknown fields are ignored.
// An id that cannot be read comes out with a wrong length, and text is not
// checked for UTF-8: the protobuf path decides about both, span by span.
package otlpjson

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/go-faster/jx"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/vagus/vagus/agent/internal/foreign"
)

// MaxDepth is how deeply messages may nest.
const MaxDepth = 100

// ErrTooDeep is the cause when messages nest more deeply than MaxDepth.
var ErrTooDeep = fmt.Errorf("nested more than %d levels deep", MaxDepth)

// Traces converts an ExportTraceServiceRequest.
func Traces(json []byte) (protobuf []byte, err error) { return convertRequest(traceRequest, json) }

// Metrics converts an ExportMetricsServiceRequest.
func Metrics(json []byte) (protobuf []byte, err error) { return convertRequest(metricRequest, json) }

func convertRequest(m *Message, json []byte) ([]byte, error) {
	c := converter{out: make([]byte, 0, len(json)/2)}
	c.in.ResetBytes(json)
	if len(json) == 0 {
		return c.out, nil
	}
	if err := c.object(m); err != nil {
		return nil, err
	}
	if c.in.Next() != jx.Invalid {
		return nil, errors.New("more JSON follows the request; send one object per request")
	}
	return c.out, nil
}

// AppendSaved appends the protobuf form of one message from a saved file.
// Unlike a live sender, a file cannot be corrected, so ids that lost leading
// zeros or are not hex are mapped to valid ones.
func (m *Message) AppendSaved(dst, json []byte) ([]byte, error) {
	c := converter{out: dst, repairIDs: true}
	c.in.ResetBytes(json)
	if c.in.Next() == jx.Null {
		return dst, nil
	}
	err := c.object(m)
	return c.out, err
}

type converter struct {
	in        jx.Decoder
	out       []byte
	depth     int
	repairIDs bool
}

func (c *converter) object(m *Message) error {
	if c.depth++; c.depth > MaxDepth {
		return ErrTooDeep
	}
	keys, err := c.in.ObjIter()
	if err != nil {
		return fmt.Errorf("expected an object: %w", err)
	}
	for keys.Next() {
		f := m.byName(keys.Key())
		if f == nil || c.in.Next() == jx.Null {
			if err := c.in.Skip(); err != nil {
				return err
			}
			continue
		}
		if f.repeated {
			err = c.list(f)
		} else {
			c.out = protowire.AppendTag(c.out, f.number, f.kind.wireType())
			err = c.value(f)
		}
		if err != nil {
			return foreign.At(f.name, err)
		}
	}
	c.depth--
	return keys.Err()
}

func (c *converter) list(f *field) error {
	items, err := c.in.ArrIter()
	if err != nil {
		return fmt.Errorf("expected an array: %w", err)
	}
	packed, start := f.kind.wireType() != protowire.BytesType, 0
	if packed {
		c.out, start = foreign.Open(c.out, f.number)
	}
	for i := 0; items.Next(); i++ {
		if !packed {
			c.out = protowire.AppendTag(c.out, f.number, protowire.BytesType)
		}
		if err := c.value(f); err != nil {
			return foreign.AtIndex(i, err)
		}
	}
	if packed {
		c.out = foreign.Close(c.out, start)
	}
	return items.Err()
}

// value appends a value whose tag is already written.
func (c *converter) value(f *field) error {
	switch f.kind {
	case message:
		c.out = append(c.out, 0)
		start := len(c.out)
		err := c.object(f.message)
		c.out = foreign.Close(c.out, start)
		return err
	case text, blob, traceID, spanID:
		s, err := c.in.StrBytes()
		if err != nil {
			return fmt.Errorf("expected a string: %w", err)
		}
		return c.bytes(f.kind, s)
	case boolean:
		b, err := c.in.Bool()
		c.out = protowire.AppendVarint(c.out, protowire.EncodeBool(b))
		return err
	default:
		s, err := foreign.Numeral(&c.in)
		if err != nil {
			return err
		}
		return c.number(f, s)
	}
}

func (c *converter) bytes(k kind, s []byte) error {
	switch k {
	case traceID:
		c.id(s, 16)
	case spanID:
		c.id(s, 8)
	case blob:
		decoded, err := foreign.Base64(s)
		if err != nil {
			return err
		}
		c.out = protowire.AppendBytes(c.out, decoded)
	default:
		c.out = protowire.AppendBytes(c.out, s)
	}
	return nil
}

// id reads hex, as OTLP says, or base64, as Tempo and stock protobuf encoders
// write. The padding of a base64 id tells the two apart.
func (c *converter) id(s []byte, size int) {
	var buffer [18]byte
	id := buffer[:size]
	switch {
	case len(s) == 0:
		id = nil
	case len(s) == 2*size && decodes(hex.Decode(id, s)) == size:
	case len(s) == base64.StdEncoding.EncodedLen(size) && decodes(base64.StdEncoding.Decode(buffer[:], s)) == size:
	case c.repairIDs:
		foreign.RepairID(id, s)
	default:
		id = []byte{0xff}
	}
	c.out = protowire.AppendBytes(c.out, id)
}

func decodes(n int, err error) int {
	if err != nil {
		return -1
	}
	return n
}

func (c *converter) number(f *field, s []byte) error {
	var bits uint64
	var err error
	switch f.kind {
	case double:
		var v float64
		if v, err = strconv.ParseFloat(string(s), 64); err != nil {
			return fmt.Errorf("%.40q is not a number", s)
		}
		bits = math.Float64bits(v)
	case signed, signedFixed64, zigzag:
		var v int64
		v, err = foreign.Int(s)
		if bits = uint64(v); f.kind == zigzag {
			bits = protowire.EncodeZigZag(v)
		}
	case enum:
		// A name that we do not know is from a newer sender and reads as unspecified.
		if len(s) > 0 && s[0] > '9' {
			bits = uint64(max(0, slices.Index(f.values, string(s))))
			break
		}
		fallthrough
	default:
		bits, err = foreign.Uint(s)
	}
	switch f.kind.wireType() {
	case protowire.Fixed64Type:
		c.out = binary.LittleEndian.AppendUint64(c.out, bits)
	case protowire.Fixed32Type:
		c.out = binary.LittleEndian.AppendUint32(c.out, uint32(bits))
	default:
		c.out = protowire.AppendVarint(c.out, bits)
	}
	return err
}

// Check reports whether protobuf is a well-formed message of this type, so that
// one damaged record can be left out instead of spoiling a whole request.
func (m *Message) Check(protobuf []byte) error { return m.check(protobuf, 1) }

func (m *Message) check(b []byte, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	for wire, err := range foreign.Fields(b) {
		if err != nil {
			return err
		}
		f := m.byNumber(wire.Number)
		switch {
		case f == nil:
		case wire.Type != f.kind.wireType() && (!f.repeated || wire.Type != protowire.BytesType):
			return foreign.At(f.name, fmt.Errorf("wrong protobuf wire type %d", wire.Type))
		case f.kind == message:
			if err := f.message.check(wire.Bytes, depth+1); err != nil {
				return foreign.At(f.name, err)
			}
		}
	}
	return nil
}
