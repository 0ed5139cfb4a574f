// Package otlptest makes spans for tests.
package otlptest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/vagus/vagus/internal/otlp"
)

// TraceID returns a random id that depends only on n.
func TraceID(n int) (id otlp.TraceID) {
	random := rand.NewPCG(uint64(n), 7)
	binary.BigEndian.PutUint64(id[:], random.Uint64())
	binary.BigEndian.PutUint64(id[8:], random.Uint64())
	return id
}

// Service returns the scope of a service.
func Service(name string, resourceAttributes ...otlp.Attribute) *otlp.Scope {
	return otlp.NewScope(append(resourceAttributes, otlp.String(otlp.KeyService, name))...)
}

// Root returns the server span that starts trace n, with the span id 1.
func Root(scope *otlp.Scope, n int, name string, end time.Time, duration time.Duration, attributes ...otlp.Attribute) otlp.Span {
	return otlp.Span{
		Scope: scope, TraceID: TraceID(n), ID: 1, Name: []byte(name), Kind: otlp.KindServer,
		Start: uint64(end.Add(-duration).UnixNano()), End: uint64(end.UnixNano()), Attributes: attributes,
	}
}

// Child returns an internal span under parent, over the same time.
func Child(parent otlp.Span, id otlp.SpanID, name string) otlp.Span {
	return otlp.Span{Scope: parent.Scope, TraceID: parent.TraceID, ID: id, ParentID: parent.ID, Name: []byte(name), Start: parent.Start, End: parent.End}
}

// Failed returns the span with an error status.
func Failed(span otlp.Span) otlp.Span {
	span.Status = otlp.StatusError
	return span
}

// Canonical describes every field of the spans, in an order and a form that
// are the same for the same spans. Copies collapse.
func Canonical(spans []otlp.Span) []string {
	all := make([]string, len(spans))
	for i, span := range spans {
		span.Raw = nil
		all[i] = string(otlp.Encode([]otlp.Span{span}))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Odd returns a request of spans near a time that use every field and value type,
// with awkward times and parents. The Collector's library encodes it.
func Odd(random *rand.Rand, traces, spans int, near time.Time) []byte {
	request := ptrace.NewTraces()
	var scope ptrace.ScopeSpans
	for i := range spans {
		if i == 0 || random.IntN(40) == 0 {
			resource := request.ResourceSpans().AppendEmpty()
			resource.SetSchemaUrl(strings.Repeat("s", random.IntN(2)))
			resource.Resource().Attributes().PutStr(otlp.KeyService, fmt.Sprint("service", random.IntN(3)))
			resource.Resource().Attributes().PutInt("replica", random.Int64N(3))
			scope = resource.ScopeSpans().AppendEmpty()
			scope.Scope().SetName(fmt.Sprint("library", random.IntN(2)))
			scope.Scope().Attributes().PutBool("stable", random.IntN(2) == 0)
		}
		oddSpan(random, scope.Spans().AppendEmpty(), TraceID(random.IntN(traces)), near)
	}
	encoded, err := new(ptrace.ProtoMarshaler).MarshalTraces(request)
	if err != nil {
		panic(err)
	}
	return encoded
}

func oddSpan(random *rand.Rand, span ptrace.Span, id otlp.TraceID, near time.Time) {
	sometimes := func() bool { return random.IntN(8) == 0 }
	spanID := func() (id pcommon.SpanID) {
		binary.BigEndian.PutUint64(id[:], 1+random.Uint64N(200))
		return id
	}
	span.SetTraceID(pcommon.TraceID(id))
	span.SetSpanID(spanID())
	if !sometimes() {
		span.SetParentSpanID(spanID())
	}
	span.SetName([]string{"", "GET /", "héllo <b>", "query"}[random.IntN(4)])
	span.SetKind(ptrace.SpanKind(random.IntN(6)))
	start := uint64(near.UnixNano()) + random.Uint64N(1e9)/1000*1000
	span.SetStartTimestamp(pcommon.Timestamp(start))
	span.SetEndTimestamp(pcommon.Timestamp(start + random.Uint64N(1<<random.IntN(34))))
	if random.IntN(40) == 0 {
		span.SetStartTimestamp(pcommon.Timestamp([]uint64{0, start, math.MaxUint64}[random.IntN(3)]))
		span.SetEndTimestamp(pcommon.Timestamp([]uint64{0, start - 1, math.MaxUint64}[random.IntN(3)]))
	}
	oddAttributes(random, span.Attributes(), 0)
	if sometimes() {
		span.Status().SetCode(ptrace.StatusCode(random.IntN(3)))
		span.Status().SetMessage(strings.Repeat("failed ", random.IntN(30)))
		span.SetFlags(random.Uint32())
	}
	if sometimes() {
		span.TraceState().FromRaw("vendor=x")
		span.SetDroppedAttributesCount(1)
		span.SetDroppedEventsCount(2)
		span.SetDroppedLinksCount(300)
	}
	for sometimes() {
		event, link := span.Events().AppendEmpty(), span.Links().AppendEmpty()
		event.SetName("retry")
		event.SetTimestamp(span.StartTimestamp())
		oddAttributes(random, event.Attributes(), 0)
		link.SetTraceID(pcommon.TraceID(TraceID(-1)))
		link.SetSpanID(spanID())
		oddAttributes(random, link.Attributes(), 0)
	}
}

func oddAttributes(random *rand.Rand, attributes pcommon.Map, depth int) {
	for range random.IntN(4) {
		oddValue(random, attributes.PutEmpty([]string{"a", "a.b", "count", "", strings.Repeat("long", 40)}[random.IntN(5)]), depth)
	}
}

func oddValue(random *rand.Rand, value pcommon.Value, depth int) {
	number := random.Int64N(1 << (1 + random.IntN(62)))
	switch random.IntN(10 - 2*min(depth, 1)) {
	case 0:
		value.SetBool(number%2 == 0)
	case 1:
		value.SetInt(number * int64(1-2*random.IntN(2)))
	case 2:
		value.SetDouble(float64(number) / 4)
	case 3:
		value.SetEmptyBytes().FromRaw(bytes.Repeat([]byte{0xFF}, 1+random.IntN(3)))
	case 4: // no value
	case 5:
		value.SetStr(strings.Repeat("x", random.IntN(200)))
	case 6:
		value.SetStr(fmt.Sprint(number))
	case 7:
		value.SetStr(fmt.Sprintf("/u%0*d/%0*x-%d.0", random.IntN(9), number%1000, random.IntN(20), number, number))
	case 8:
		items := value.SetEmptySlice()
		for range random.IntN(3) {
			oddValue(random, items.AppendEmpty(), depth+1)
		}
	case 9:
		oddAttributes(random, value.SetEmptyMap(), depth+1)
	}
}
