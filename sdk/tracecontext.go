package sdk

import (
	"context"
	"regexp"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const maxMembers = 32

var levelTwoMember = regexp.MustCompile(`^[0-9a-z][_0-9a-z*/@-]{0,255}=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}$`)

// traceContext is the stock W3C propagator, which drops a whole tracestate for a
// repeated key or one that only Level 2 of the standard allows. This keeps the
// first of each key, and carries the members that a span cannot hold beside it.
type traceContext struct{ propagation.TraceContext }

type foreignKey struct{}

type foreignMembers struct {
	trace   trace.TraceID
	members []string
}

func (t traceContext) Extract(ctx context.Context, carrier propagation.TextMapCarrier) context.Context {
	extracted := t.TraceContext.Extract(ctx, carrier)
	span, header := trace.SpanContextFromContext(extracted), carrier.Get("tracestate")
	if header == "" || span.TraceState().Len() > 0 || span.Equal(trace.SpanContextFromContext(ctx)) {
		return extracted
	}
	var known, foreign []string
	seen := map[string]bool{}
	for member := range strings.SplitSeq(header, ",") {
		member = strings.Trim(member, " \t")
		key, _, _ := strings.Cut(member, "=")
		if member == "" || seen[key] {
			continue
		}
		if seen[key] = true; len(seen) > maxMembers || !levelTwoMember.MatchString(member) {
			return extracted
		}
		if _, err := trace.ParseTraceState(member); err == nil {
			known = append(known, member)
		} else {
			foreign = append(foreign, member)
		}
	}
	state, _ := trace.ParseTraceState(strings.Join(known, ",")) // each member has passed
	ctx = trace.ContextWithRemoteSpanContext(ctx, span.WithTraceState(state))
	return context.WithValue(ctx, foreignKey{}, foreignMembers{span.TraceID(), foreign})
}

func (t traceContext) Inject(ctx context.Context, carrier propagation.TextMapCarrier) {
	t.TraceContext.Inject(ctx, carrier)
	span := trace.SpanContextFromContext(ctx)
	if foreign, _ := ctx.Value(foreignKey{}).(foreignMembers); len(foreign.members) > 0 && foreign.trace == span.TraceID() {
		fitting := foreign.members[:min(len(foreign.members), maxMembers-span.TraceState().Len())]
		carrier.Set("tracestate", strings.Trim(span.TraceState().String()+","+strings.Join(fitting, ","), ","))
	}
}
