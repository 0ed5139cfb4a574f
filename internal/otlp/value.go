package otlp

import (
	"encoding/base64"
	"iter"
	"math"
	"strconv"

	"github.com/go-faster/jx"
	"google.golang.org/protobuf/encoding/protowire"
)

// Attribute is a key with its value.
type Attribute struct {
	Key   []byte
	Value Value
}

// Attributes keeps the order in which they were sent.
type Attributes []Attribute

// Get returns the value of the first of keys that is present, or nil.
func (attributes Attributes) Get(keys ...string) Value {
	for _, key := range keys {
		for i := range attributes {
			if string(attributes[i].Key) == key {
				return attributes[i].Value
			}
		}
	}
	return nil
}

// Value is an encoded AnyValue. An accessor for another type than its own returns zero.
type Value []byte

// ValueType says which accessor reads a Value.
type ValueType int

// The types of OTLP's AnyValue.
const (
	TypeEmpty ValueType = iota
	TypeString
	TypeBool
	TypeInt
	TypeDouble
	TypeArray
	TypeMap
	TypeBytes
)

// StringValue encodes text.
func StringValue(text string) Value { return appendMessage(nil, tagString, []byte(text)) }

// IntValue encodes a whole number.
func IntValue(n int64) Value { return AppendIntValue(nil, n) }

// AppendIntValue appends IntValue(n) to b.
func AppendIntValue(b []byte, n int64) []byte {
	return protowire.AppendVarint(append(b, byte(tagInt)), uint64(n))
}

// field returns the member of the oneof that counts, which is the last.
func (v Value) field() (last fields) {
	for f := (fields{rest: v}); f.next(); {
		switch f.tag {
		case tagString, tagBool, tagInt, tagDouble, tagArray, tagMap, tagBytes:
			last = f
		}
	}
	return last
}

func (v Value) fieldIf(tag uint64) fields {
	if f := v.field(); f.tag == tag {
		return f
	}
	return fields{}
}

// Type says what the value holds.
func (v Value) Type() ValueType { return ValueType(v.field().tag >> 3) }

// shortString recognises the commonest value without a cursor.
func (v Value) shortString() bool {
	return len(v) >= 2 && uint64(v[0]) == tagString && v[1] < 0x80 && int(v[1]) == len(v)-2
}

// Str returns the content of a string.
func (v Value) Str() []byte {
	if v.shortString() {
		return v[2:]
	}
	return v.fieldIf(tagString).bytes
}

// Bool returns the content of a boolean.
func (v Value) Bool() bool { return v.fieldIf(tagBool).number != 0 }

// Int returns the content of a whole number.
func (v Value) Int() int64 { return int64(v.fieldIf(tagInt).number) }

// Double returns the content of a floating-point number.
func (v Value) Double() float64 { return math.Float64frombits(v.fieldIf(tagDouble).number) }

// Bytes returns the content of a byte string.
func (v Value) Bytes() []byte { return v.fieldIf(tagBytes).bytes }

// Array yields the items of an array.
func (v Value) Array() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for f := (fields{rest: v.fieldIf(tagArray).bytes}); f.next(); {
			if f.tag == tagItem && !yield(f.bytes) {
				return
			}
		}
	}
}

// Map yields the entries of a map.
func (v Value) Map() iter.Seq[Attribute] {
	return func(yield func(Attribute) bool) {
		for f := (fields{rest: v.fieldIf(tagMap).bytes}); f.next(); {
			if f.tag != tagItem {
				continue
			}
			if entry, err := parseAttribute(f.bytes); err != nil || !yield(entry) {
				return
			}
		}
	}
}

// Text is the value as people type it in a search: 200, 200.0 and "200" all give 200.
// Bytes are base64, and arrays and maps are JSON.
func (v Value) Text() string { return string(v.AppendText(nil)) }

// HasText reports whether Text would give text.
func (v Value) HasText(text string) bool {
	switch f := v.field(); f.tag {
	case tagString:
		return string(f.bytes) == text
	case tagInt:
		var digits [20]byte
		return string(strconv.AppendInt(digits[:0], int64(f.number), 10)) == text
	default:
		return v.Text() == text
	}
}

// AppendText appends Text to b.
func (v Value) AppendText(b []byte) []byte {
	if v.shortString() {
		return append(b, v[2:]...)
	}
	switch f := v.field(); f.tag {
	case tagString:
		return append(b, f.bytes...)
	case tagBool:
		return strconv.AppendBool(b, f.number != 0)
	case tagInt:
		return strconv.AppendInt(b, int64(f.number), 10)
	case tagDouble:
		return strconv.AppendFloat(b, math.Float64frombits(f.number), 'f', -1, 64)
	case tagBytes:
		return base64.StdEncoding.AppendEncode(b, f.bytes)
	case tagArray, tagMap:
		var e jx.Encoder
		v.encodeJSON(&e)
		return append(b, e.Bytes()...)
	default:
		return b
	}
}

func (v Value) encodeJSON(e *jx.Encoder) {
	switch v.Type() {
	case TypeEmpty:
		e.Null()
	case TypeBool:
		e.Bool(v.Bool())
	case TypeInt:
		e.Int64(v.Int())
	case TypeDouble:
		e.Float64(v.Double())
	case TypeArray:
		e.ArrStart()
		for item := range v.Array() {
			item.encodeJSON(e)
		}
		e.ArrEnd()
	case TypeMap:
		e.ObjStart()
		for entry := range v.Map() {
			e.FieldStart(string(entry.Key))
			entry.Value.encodeJSON(e)
		}
		e.ObjEnd()
	default:
		e.Str(v.Text())
	}
}
