package sdk

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/vagus/vagus/internal/gate"
	"github.com/vagus/vagus/sdk/degrade"
	"github.com/vagus/vagus/sdk/guard"
)

// The attributes that guards put on spans. Each holds a [guard.Reason].
const (
	// AttributeRefused is on a span that was refused, or failed because a call below it was.
	AttributeRefused attribute.Key = "vagus.refused"
	// AttributeWouldRefuse is on a span that ran only because the guards were watching.
	AttributeWouldRefuse attribute.Key = "vagus.would_refuse"
)

// Incoming describes a request to [SDK.Receive].
type Incoming struct {
	// Route is the name of the request's span, from a small set, or "" if unknown.
	Route  string
	Header propagation.TextMapCarrier
	// Address is the caller's, with or without a port.
	Address string
	// Probe exempts the request from all guards.
	Probe bool
}

// Request is a request on its way through the guards. [SDK.Handler] and the gRPC
// integration are built on it, and so can another protocol's server be.
type Request struct {
	sdk      *SDK
	gated    gate.Request
	route    *gate.Route // nil for a probe
	stamp    *stamp
	state    degrade.State
	context  requestContext
	exchange *exchange // nil unless it came by HTTP
	address  string
	trusted  bool
	joined   bool // the caller's flow goes on here
	longPoll bool
	running  bool
}

type requestKey struct{}

// requestContext holds two values for the price of none, as it is part of the Request.
type requestContext struct {
	context.Context
	request *Request
}

func (c *requestContext) Value(key any) any {
	switch key.(type) {
	case requestKey:
		return c.request
	case stampKey:
		return c.request.stamp
	}
	return c.Context.Value(key)
}

func requestOf(ctx context.Context) *Request {
	request, _ := ctx.Value(requestKey{}).(*Request)
	return request
}

// Receive reads a request's headers. Start its span from the returned context, then call Admit.
func (s *SDK) Receive(ctx context.Context, in Incoming) (context.Context, *Request) {
	r := &Request{}
	return r.receive(ctx, s, in), r
}

func (r *Request) receive(ctx context.Context, s *SDK, in Incoming) context.Context {
	r.sdk, r.address, r.longPoll = s, in.Address, slices.Contains(s.cfg.LongPolls, in.Route)
	if host, _, err := net.SplitHostPort(in.Address); in.Address != "" && err == nil {
		r.address = host
	}
	gated := &r.gated
	ctx, gated.Mark, r.trusted = s.extract(ctx, in.Header)
	r.joined = gated.Mark.Entry != 0
	if s.cfg.Identify != nil {
		var privileged bool
		gated.Client, privileged = s.cfg.Identify(in.Header.Get)
		gated.Mark.Privileged = gated.Mark.Privileged || privileged
	} else if !r.trusted {
		gated.Client = r.address
	}
	if !in.Probe {
		r.route = s.gate.Route(in.Route)
		gated.Prepare(r.route)
	}
	r.stamp, r.state.Level = s.stamp(gated.Mark), gated.Mark.Pressure
	r.context = requestContext{degrade.NewContext(ctx, &r.state), r}
	return &r.context
}

// Admit asks the guards. ctx must hold the request's span. If it returns nil, serve
// the request and call Finish; otherwise answer with the refusal.
func (r *Request) Admit(ctx context.Context) *guard.Refusal {
	return r.admit(ctx, trace.SpanFromContext(ctx))
}

func (r *Request) admit(ctx context.Context, span trace.Span) *guard.Refusal {
	if r.route == nil {
		return nil
	}
	s, gated := r.sdk, &r.gated
	gated.Cohort, gated.Trace = cohortAndExample(span.SpanContext())
	if ctx.Err() == context.DeadlineExceeded {
		gated.Objection = &guard.Refusal{Reason: guard.Expired}
	} else if s.cfg.Check != nil && gated.Objection == nil {
		if err := s.cfg.Check(r.route.Name, cmp.Or(gated.Client, r.address)); err != nil {
			gated.Objection = cmp.Or(guard.AsRefusal(err), &guard.Refusal{Reason: guard.RateLimit})
		}
	}
	now := s.gate.Clock()
	objection, admitted := gated.Admit(ctx, now)
	if objection != nil {
		markObjection(span, objection, admitted)
	}
	if !admitted {
		return objection
	}
	if waited := gated.QueueWait(now); waited > 0 {
		s.signals.queueWait.Add(int64(waited))
	}
	if r.running = true; r.longPoll {
		r.Detach()
	}
	return nil
}

// Detach gives up an admitted request's slot, because it is a stream that may last for hours.
func (r *Request) Detach() {
	if r.running {
		r.gated.Detach(false, r.sdk.gate.Clock())
	}
}

// cohortAndExample derives the cohort from the trace id, so that every service
// agrees on it. The id is mixed, or refusals would favour what sampling keeps.
func cohortAndExample(span trace.SpanContext) (cohort uint8, example [16]byte) {
	if !span.IsValid() {
		return uint8(rand.Uint32()), example
	}
	id := span.TraceID()
	if span.IsSampled() {
		example = id
	}
	return uint8(binary.BigEndian.Uint64(id[8:]) * 0x9e3779b97f4a7c15 >> 56), example
}

func markObjection(span trace.Span, objection *guard.Refusal, admitted bool) {
	if admitted {
		span.SetAttributes(AttributeWouldRefuse.String(string(objection.Reason)))
		return
	}
	span.SetAttributes(AttributeRefused.String(string(objection.Reason)))
	span.SetStatus(codes.Error, objection.Error())
}

// Finish records how an admitted request ended. Call it before its span ends.
func (r *Request) Finish(ctx context.Context, outcome guard.Outcome) {
	if !r.running {
		return
	}
	r.running = false
	if err := ctx.Err(); err != nil { // whatever the handler made of it, nobody was waiting
		outcome = guard.Classify(err)
	}
	if cause := r.gated.Finish(outcome, r.sdk.gate.Clock()); cause != nil {
		trace.SpanFromContext(ctx).SetAttributes(AttributeRefused.String(string(cause.Reason)))
	}
}

// RefusedBelow returns the refusal that one of the request's calls met, unless a later one really failed.
func (r *Request) RefusedBelow() *guard.Refusal { return r.gated.RefusedBelow() }

// Reply gives set the headers for the response. refusal may be nil.
func (r *Request) Reply(refusal *guard.Refusal, set func(name, value string)) {
	if degraded := r.state.Header(); degraded != "" {
		set(HeaderDegraded, degraded)
	}
	if r.joined && r.route != nil {
		service := url.QueryEscape(r.sdk.instance.Service)
		if r.route.Enforcing() {
			service += guardedSuffix
		}
		set(HeaderService, service)
	}
	if refusal != nil {
		describeRefusal(refusal, set)
	}
}

const (
	guardedSuffix    = ";guarded"
	headerRetryAfter = "Retry-After"
)

func describeRefusal(refusal *guard.Refusal, set func(name, value string)) {
	set(HeaderRefused, string(refusal.Reason))
	set(headerRetryAfter, strconv.Itoa(int(math.Ceil(max(refusal.RetryAfter, time.Second).Seconds()))))
}
