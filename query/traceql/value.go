package traceql

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

type valueType uint8

const (
	typeAny valueType = iota // not known until a span is read
	typeString
	typeBool
	typeInt
	typeFloat
	typeDuration
	typeStatus
	typeKind
	typeNil
)

func (t valueType) String() string {
	return [...]string{"an attribute", "text", "a boolean", "a number", "a number", "a duration", "a status", "a kind", "nil"}[t]
}

func (t valueType) numeric() bool { return t == typeInt || t == typeFloat || t == typeDuration }
func (t valueType) ordered() bool { return t.numeric() || t == typeString || t == typeAny }

// value is one scalar. An array, or a field of a span's several events, is several values.
type value struct {
	typ   valueType
	whole int64 // all but strings and floats; a duration in nanoseconds
	float float64
	text  []byte
}

func stringValue(text []byte) value        { return value{typ: typeString, text: text} }
func intValue(n int64) value               { return value{typ: typeInt, whole: n} }
func floatValue(n float64) value           { return value{typ: typeFloat, float: n} }
func durationValue(d time.Duration) value  { return value{typ: typeDuration, whole: int64(d)} }
func statusValue(status otlp.Status) value { return value{typ: typeStatus, whole: int64(status)} }
func kindValue(kind otlp.Kind) value       { return value{typ: typeKind, whole: int64(kind)} }

func boolValue(b bool) value {
	if b {
		return value{typ: typeBool, whole: 1}
	}
	return value{typ: typeBool}
}

// statusNames and kindNames are in the order of OTLP's numbers.
func statusNames() []string { return []string{"unset", "ok", "error"} }
func kindNames() []string {
	return []string{"unspecified", "internal", "server", "client", "producer", "consumer"}
}

// appendAttribute appends an attribute's value, or the items of an array.
func appendAttribute(values []value, attribute otlp.Value) []value {
	if len(attribute) == 0 {
		return values
	}
	if text := attribute.Str(); len(text) > 0 {
		return append(values, stringValue(text))
	}
	if attribute.Type() != otlp.TypeArray {
		return appendScalar(values, attribute)
	}
	for item := range attribute.Array() {
		values = appendScalar(values, item)
	}
	return values
}

func appendScalar(values []value, attribute otlp.Value) []value {
	switch attribute.Type() {
	case otlp.TypeEmpty:
		return values
	case otlp.TypeBool:
		return append(values, boolValue(attribute.Bool()))
	case otlp.TypeInt:
		return append(values, intValue(attribute.Int()))
	case otlp.TypeDouble:
		return append(values, floatValue(attribute.Double()))
	default:
		return append(values, stringValue(attribute.AppendText(nil)))
	}
}

// appendText agrees with otlp.Value.Text, by which the stores filter.
func (v *value) appendText(b []byte) []byte {
	switch {
	case v.typ == typeString:
		return append(b, v.text...)
	case v.typ == typeBool:
		return strconv.AppendBool(b, v.whole != 0)
	case v.typ == typeFloat:
		return strconv.AppendFloat(b, v.float, 'f', -1, 64)
	case v.typ == typeStatus && uint64(v.whole) < uint64(len(statusNames())):
		return append(b, statusNames()[v.whole]...)
	case v.typ == typeKind && uint64(v.whole) < uint64(len(kindNames())):
		return append(b, kindNames()[v.whole]...)
	default:
		return strconv.AppendInt(b, v.whole, 10)
	}
}

// equal goes by how values are written, so that 200 and "200" are the same.
func equal(a, b *value) bool {
	if a.typ == b.typ && a.typ != typeFloat {
		return a.whole == b.whole && bytes.Equal(a.text, b.text)
	}
	var left, right [32]byte
	return bytes.Equal(a.appendText(left[:0]), b.appendText(right[:0]))
}

// order compares as numbers where both values are or spell numbers, and else only text with text.
func order(a, b *value) (sign int, ok bool) {
	x, xIsNumber := a.number()
	y, yIsNumber := b.number()
	switch {
	case !xIsNumber || !yIsNumber:
		return bytes.Compare(a.text, b.text), a.typ == typeString && b.typ == typeString
	case x.typ != typeFloat && y.typ != typeFloat:
		return cmp.Compare(x.whole, y.whole), true
	default:
		return cmp.Compare(x.asFloat(), y.asFloat()), !math.IsNaN(x.float) && !math.IsNaN(y.float)
	}
}

func (v *value) number() (value, bool) {
	if v.typ == typeString {
		return parseNumber(v.text)
	}
	return *v, v.typ.numeric()
}

func (v *value) asFloat() float64 {
	if v.typ == typeFloat {
		return v.float
	}
	return float64(v.whole)
}

// parseNumber takes decimal digits only, not words such as "Inf".
func parseNumber(text []byte) (value, bool) {
	if len(text) == 0 || len(bytes.Trim(text, "0123456789.+-eE")) > 0 {
		return value{}, false
	}
	if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return intValue(n), true
	}
	n, err := strconv.ParseFloat(string(text), 64)
	return floatValue(n), err == nil
}

// calculate gives nil where there is no answer. Whole numbers stay whole while they are exact.
func calculate(left value, operator byte, right value) value {
	a, leftOK := left.number()
	b, rightOK := right.number()
	x, y := a.asFloat(), b.asFloat()
	var result float64
	whole := a.typ != typeFloat && b.typ != typeFloat
	var exact int64
	switch operator {
	case '+':
		result, exact = x+y, a.whole+b.whole
	case '-':
		result, exact = x-y, a.whole-b.whole
	case '*':
		result, exact = x*y, a.whole*b.whole
	case '%':
		if result = math.Mod(x, y); b.whole != 0 {
			exact = a.whole % b.whole
		}
	case '/':
		result, whole = x/y, false
	default:
		result, whole = math.Pow(x, y), false
	}
	fits := math.Abs(result) < math.MaxInt64
	switch {
	case !leftOK || !rightOK || math.IsNaN(result) || math.IsInf(result, 0):
		return value{typ: typeNil}
	case fits && (a.typ == typeDuration || b.typ == typeDuration) && (operator != '/' || b.typ != typeDuration):
		return durationValue(time.Duration(math.Round(result)))
	case fits && whole:
		return intValue(exact)
	default:
		return floatValue(result)
	}
}

// Value is what a field holds, for showing.
type Value struct {
	// Type is "string", "int", "float", "bool", "duration" or "keyword", as Tempo's API names them.
	Type string `json:"type"`
	Text string `json:"value"`
}

func (v *value) shown() Value {
	if v.typ == typeDuration {
		return Value{"duration", time.Duration(v.whole).String()}
	}
	return Value{[...]string{"", "string", "bool", "int", "float", "", "keyword", "keyword", "keyword"}[v.typ], string(v.appendText(nil))}
}

// Literal writes the value as it would stand in a query.
func (v Value) Literal() string {
	if v.Type == "string" {
		return Quote(v.Text)
	}
	return v.Text
}
