package otlpjson

import (
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"
)

// kind is how a field is spelled in JSON and on the wire.
type kind uint8

const (
	text kind = iota
	blob
	traceID
	spanID
	boolean
	enum
	unsigned
	signed
	zigzag
	fixed32
	fixed64
	signedFixed64
	double
	message
)

func (k kind) wireType() protowire.Type {
	switch k {
	case boolean, enum, unsigned, signed, zigzag:
		return protowire.VarintType
	case fixed32:
		return protowire.Fixed32Type
	case fixed64, signedFixed64, double:
		return protowire.Fixed64Type
	default:
		return protowire.BytesType
	}
}

type field struct {
	name     string
	snake    string // the name in the .proto file, which some encoders write
	number   protowire.Number
	kind     kind
	repeated bool
	message  *Message
	values   []string // an enum's names, by number
}

// Message describes one OTLP message type. Fields are listed with the most
// frequent first, because they are looked up by a linear scan.
type Message struct{ fields []field }

func (m *Message) byName(name []byte) *field {
	for i := range m.fields {
		if m.fields[i].name == string(name) {
			return &m.fields[i]
		}
	}
	for i := range m.fields {
		if m.fields[i].snake == string(name) {
			return &m.fields[i]
		}
	}
	return nil
}

func (m *Message) byNumber(number protowire.Number) *field {
	for i := range m.fields {
		if m.fields[i].number == number {
			return &m.fields[i]
		}
	}
	return nil
}

func of(fields ...field) *Message { return &Message{fields} }

func scalar(name string, number protowire.Number, k kind) field {
	var snake strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(r))
	}
	return field{name: name, snake: snake.String(), number: number, kind: k}
}

func nested(name string, number protowire.Number, m *Message) field {
	f := scalar(name, number, message)
	f.message = m
	return f
}

func named(name string, number protowire.Number, values ...string) field {
	f := scalar(name, number, enum)
	f.values = values
	return f
}

func list(f field) field {
	f.repeated = true
	return f
}

func attributes(number protowire.Number) field { return list(nested("attributes", number, keyValue)) }

func dropped(number protowire.Number) field {
	return scalar("droppedAttributesCount", number, unsigned)
}

// point builds a data point: all kinds number their two times alike.
func point(fields ...field) field {
	times := []field{scalar("startTimeUnixNano", 2, fixed64), scalar("timeUnixNano", 3, fixed64)}
	return list(nested("dataPoints", 1, of(append(times, fields...)...)))
}

func newKeyValue() *Message {
	pair, value := new(Message), new(Message)
	*pair = *of(scalar("key", 1, text), nested("value", 2, value))
	*value = *of(
		scalar("stringValue", 1, text), scalar("intValue", 3, signed), scalar("boolValue", 2, boolean),
		scalar("doubleValue", 4, double), scalar("bytesValue", 7, blob),
		nested("arrayValue", 5, of(list(nested("values", 1, value)))),
		nested("kvlistValue", 6, of(list(nested("values", 1, pair)))))
	return pair
}

// The messages that a streaming reader meets. They never change.
var (
	// Resource is opentelemetry.proto.resource.v1.Resource.
	Resource = of(attributes(1), dropped(2), list(nested("entityRefs", 3, of(
		scalar("schemaUrl", 1, text), scalar("type", 2, text),
		list(scalar("idKeys", 3, text)), list(scalar("descriptionKeys", 4, text))))))

	// Scope is opentelemetry.proto.common.v1.InstrumentationScope.
	Scope = of(scalar("name", 1, text), scalar("version", 2, text), attributes(3), dropped(4))

	// Span is opentelemetry.proto.trace.v1.Span.
	Span = of(
		scalar("traceId", 1, traceID), scalar("spanId", 2, spanID), scalar("parentSpanId", 4, spanID),
		scalar("name", 5, text),
		named("kind", 6, "SPAN_KIND_UNSPECIFIED", "SPAN_KIND_INTERNAL", "SPAN_KIND_SERVER",
			"SPAN_KIND_CLIENT", "SPAN_KIND_PRODUCER", "SPAN_KIND_CONSUMER"),
		scalar("startTimeUnixNano", 7, fixed64), scalar("endTimeUnixNano", 8, fixed64), attributes(9),
		nested("status", 15, of(scalar("message", 2, text),
			named("code", 3, "STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"))),
		scalar("flags", 16, fixed32), scalar("traceState", 3, text),
		list(nested("events", 11, of(
			scalar("timeUnixNano", 1, fixed64), scalar("name", 2, text), attributes(3), dropped(4)))),
		list(nested("links", 13, of(
			scalar("traceId", 1, traceID), scalar("spanId", 2, spanID), scalar("traceState", 3, text),
			attributes(4), dropped(5), scalar("flags", 6, fixed32)))),
		dropped(10), scalar("droppedEventsCount", 12, unsigned), scalar("droppedLinksCount", 14, unsigned))

	// Metric is opentelemetry.proto.metrics.v1.Metric.
	Metric = of(
		scalar("name", 1, text), scalar("description", 2, text), scalar("unit", 3, text),
		nested("gauge", 5, of(numberPoints)),
		nested("sum", 7, of(numberPoints, temporality, scalar("isMonotonic", 3, boolean))),
		nested("histogram", 9, of(temporality, point(
			attributes(9), scalar("count", 4, fixed64), scalar("sum", 5, double),
			list(scalar("bucketCounts", 6, fixed64)), list(scalar("explicitBounds", 7, double)),
			list(nested("exemplars", 8, exemplar)), scalar("flags", 10, unsigned),
			scalar("min", 11, double), scalar("max", 12, double)))),
		nested("exponentialHistogram", 10, of(temporality, point(
			attributes(1), scalar("count", 4, fixed64), scalar("sum", 5, double), scalar("scale", 6, zigzag),
			scalar("zeroCount", 7, fixed64), nested("positive", 8, buckets), nested("negative", 9, buckets),
			scalar("flags", 10, unsigned), list(nested("exemplars", 11, exemplar)),
			scalar("min", 12, double), scalar("max", 13, double), scalar("zeroThreshold", 14, double)))),
		nested("summary", 11, of(point(
			attributes(7), scalar("count", 4, fixed64), scalar("sum", 5, double),
			list(nested("quantileValues", 6, of(scalar("quantile", 1, double), scalar("value", 2, double)))),
			scalar("flags", 8, unsigned)))),
		list(nested("metadata", 12, keyValue)))
)

var (
	keyValue = newKeyValue()
	buckets  = of(scalar("offset", 1, zigzag), list(scalar("bucketCounts", 2, unsigned)))
	exemplar = of(
		scalar("timeUnixNano", 2, fixed64), scalar("asDouble", 3, double), scalar("asInt", 6, signedFixed64),
		scalar("spanId", 4, spanID), scalar("traceId", 5, traceID), list(nested("filteredAttributes", 7, keyValue)))
	numberPoints = point(
		attributes(7), scalar("asDouble", 4, double), scalar("asInt", 6, signedFixed64),
		list(nested("exemplars", 5, exemplar)), scalar("flags", 8, unsigned))
	temporality = named("aggregationTemporality", 2, "AGGREGATION_TEMPORALITY_UNSPECIFIED",
		"AGGREGATION_TEMPORALITY_DELTA", "AGGREGATION_TEMPORALITY_CUMULATIVE")

	traceRequest  = request("Spans", nested("spans", 2, Span))
	metricRequest = request("Metrics", nested("metrics", 2, Metric))
)

// request builds an export request. It also takes the names that scopes had
// before OTLP 0.15, so that an old sender's data is not ignored as unknown.
func request(signal string, items field) *Message {
	scope := of(nested("scope", 1, Scope), list(items), scalar("schemaUrl", 3, text),
		nested("instrumentationLibrary", 1, Scope))
	resource := of(nested("resource", 1, Resource), list(nested("scope"+signal, 2, scope)),
		scalar("schemaUrl", 3, text), list(nested("instrumentationLibrary"+signal, 2, scope)))
	return of(list(nested("resource"+signal, 1, resource)))
}
