package otlp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// A tag is a field number shifted left by three, plus one of these wire types.
// Matching on whole tags skips a field of the wrong type, as protobuf does.
const (
	varint    = uint64(protowire.VarintType)
	fixed64   = uint64(protowire.Fixed64Type)
	delimited = uint64(protowire.BytesType)
	fixed32   = uint64(protowire.Fixed32Type)
)

// fields is a cursor over the fields of one message.
type fields struct {
	rest   []byte
	tag    uint64
	bytes  []byte // the content of a delimited field
	number uint64 // the content of any other field
	err    error
}

// next moves to the following field. It returns false at the end and on damage, which sets err.
func (f *fields) next() bool {
	b := f.rest
	if len(b) < 2 || b[0]|b[1] >= 0x80 || uint64(b[0]&7) != delimited || b[0] < 8 || int(b[1]) > len(b)-2 {
		return len(b) > 0 && f.nextUncommon()
	}
	end := 2 + int(b[1])
	f.tag, f.bytes, f.rest = uint64(b[0]), b[2:end:end], b[end:]
	return true
}

// nextUncommon reads any field but the commonest: a delimited one under 128 bytes.
func (f *fields) nextUncommon() bool {
	b := f.rest
	if b[0] < 0x80 && b[0] >= 8 && uint64(b[0]&7) == fixed64 && len(b) > 8 {
		f.tag, f.number, f.rest = uint64(b[0]), binary.LittleEndian.Uint64(b[1:]), b[9:]
		return true
	}
	number, wireType, n := protowire.ConsumeTag(b)
	if n < 0 || number > protowire.MaxValidNumber {
		return f.fail(errors.New("a field has no valid tag"))
	}
	f.tag, b = protowire.EncodeTag(number, wireType), b[n:]
	switch wireType {
	case protowire.VarintType:
		f.number, n = protowire.ConsumeVarint(b)
	case protowire.Fixed64Type:
		f.number, n = protowire.ConsumeFixed64(b)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(b)
		f.bytes = f.bytes[:len(f.bytes):len(f.bytes)]
	case protowire.Fixed32Type:
		var value uint32
		value, n = protowire.ConsumeFixed32(b)
		f.number = uint64(value)
	default:
		return f.fail(fmt.Errorf("field %d has wire type %d, which OTLP does not use", number, wireType))
	}
	if n < 0 {
		return f.fail(fmt.Errorf("field %d: %w", number, protowire.ParseError(n)))
	}
	f.rest = b[n:]
	return true
}

func (f *fields) fail(err error) bool {
	f.rest, f.err = nil, err
	return false
}

// appendDelimited leaves out an empty field, as proto3 does.
func appendDelimited(b []byte, tag uint64, content []byte) []byte {
	if len(content) == 0 {
		return b
	}
	return appendMessage(b, tag, content)
}

func appendMessage(b []byte, tag uint64, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendVarint(b, tag), content)
}

// appendNumber leaves out a zero, as proto3 does.
func appendNumber(b []byte, tag, value uint64) []byte {
	if value == 0 {
		return b
	}
	b = protowire.AppendVarint(b, tag)
	switch tag & 7 {
	case fixed64:
		return protowire.AppendFixed64(b, value)
	case fixed32:
		return protowire.AppendFixed32(b, uint32(value))
	default:
		return protowire.AppendVarint(b, value)
	}
}

// Tags of the messages in OTLP's trace.proto, common.proto and resource.proto.
const (
	tagResourceGroup = 1<<3 | delimited // in a request
	tagGroupOwner    = 1<<3 | delimited // a group's resource or scope
	tagGroupMember   = 2<<3 | delimited // a resource's scope groups, or a scope's spans
	tagGroupSchema   = 3<<3 | delimited

	tagResourceAttribute = 1<<3 | delimited

	tagScopeName      = 1<<3 | delimited
	tagScopeVersion   = 2<<3 | delimited
	tagScopeAttribute = 3<<3 | delimited

	tagSpanTraceID           = 1<<3 | delimited
	tagSpanID                = 2<<3 | delimited
	tagSpanTraceState        = 3<<3 | delimited
	tagSpanParentID          = 4<<3 | delimited
	tagSpanName              = 5<<3 | delimited
	tagSpanKind              = 6<<3 | varint
	tagSpanStart             = 7<<3 | fixed64
	tagSpanEnd               = 8<<3 | fixed64
	tagSpanAttribute         = 9<<3 | delimited
	tagSpanDroppedAttributes = 10<<3 | varint
	tagSpanEvent             = 11<<3 | delimited
	tagSpanDroppedEvents     = 12<<3 | varint
	tagSpanLink              = 13<<3 | delimited
	tagSpanDroppedLinks      = 14<<3 | varint
	tagSpanStatus            = 15<<3 | delimited
	tagSpanFlags             = 16<<3 | fixed32

	tagStatusMessage = 2<<3 | delimited
	tagStatusCode    = 3<<3 | varint

	tagEventTime      = 1<<3 | fixed64
	tagEventName      = 2<<3 | delimited
	tagEventAttribute = 3<<3 | delimited

	tagLinkTraceID    = 1<<3 | delimited
	tagLinkSpanID     = 2<<3 | delimited
	tagLinkTraceState = 3<<3 | delimited
	tagLinkAttribute  = 4<<3 | delimited

	tagAttributeKey   = 1<<3 | delimited
	tagAttributeValue = 2<<3 | delimited

	tagString = 1<<3 | delimited
	tagBool   = 2<<3 | varint
	tagInt    = 3<<3 | varint
	tagDouble = 4<<3 | fixed64
	tagArray  = 5<<3 | delimited
	tagMap    = 6<<3 | delimited
	tagBytes  = 7<<3 | delimited
	tagItem   = 1<<3 | delimited // in an array or a map
)
