package vagusgrpc

import (
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/retry"
)

// DialOptions returns the options for [grpc.NewClient] to the named dependency.
// A refusal, here or by the peer, is both a gRPC status and a [guard.Refusal].
// A stream is guarded only while it opens.
func DialOptions(vagus *sdk.SDK, dependency string) []grpc.DialOption {
	c := client{vagus: vagus, dependency: dependency}
	c.Handler = otelgrpc.NewClientHandler(append(tracingOptions(vagus, vagus.Propagator(dependency)),
		otelgrpc.WithSpanAttributes(attribute.String("peer.service", dependency)))...)
	return []grpc.DialOption{grpc.WithStatsHandler(c), grpc.WithChainUnaryInterceptor(c.unary), grpc.WithChainStreamInterceptor(c.stream)}
}

// Repeatable is a call option which says that the call is safe to retry. It has
// an effect if the dependency has retries.
type Repeatable struct{ grpc.EmptyCallOption }

type client struct {
	stats.Handler
	vagus      *sdk.SDK
	dependency string
}

func (c client) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if trailer, ok := event.(*stats.InTrailer); ok {
		if reason, refused := guard.ParseReason(carrier(trailer.Trailer).Get(sdk.HeaderRefused)); refused {
			trace.SpanFromContext(ctx).SetAttributes(sdk.AttributeRefused.String(string(reason)))
		}
	}
	c.Handler.HandleRPC(ctx, event)
}

func (c client) call(method string) sdk.Call {
	return sdk.Call{Dependency: c.dependency, Operation: strings.TrimPrefix(method, "/"), Traced: true, Classify: classify}
}

func (c client) unary(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	call := c.call(method)
	call.Repeatable = slices.ContainsFunc(options, func(option grpc.CallOption) bool { return option == Repeatable{} })
	var last error
	err := c.vagus.Do(ctx, call, func(ctx context.Context) error {
		var trailer metadata.MD
		last = invoke(ctx, method, in, out, conn, append(slices.Clip(options), grpc.Trailer(&trailer))...)
		refusal := c.vagus.ReadReply(ctx, c.dependency, carrier(trailer).Get)
		switch code := status.Code(last); {
		case last != nil && refusal != nil:
			last = refusedError{last, refusal}
		case code != codes.Unavailable && code != codes.DeadlineExceeded:
			return retry.Permanent(last)
		}
		return last
	})
	return resultOf(err, last)
}

func (c client) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (stream grpc.ClientStream, last error) {
	call := c.call(method)
	call.Untimed = true
	err := c.vagus.Do(ctx, call, func(ctx context.Context) error {
		stream, last = open(ctx, desc, conn, method, options...)
		return last
	})
	return stream, resultOf(err, last)
}

// resultOf returns gRPC's own error, unless the guards refused before it could have one.
func resultOf(err, last error) error {
	if refusal := guard.AsRefusal(err); refusal != nil && last == nil {
		return refusedError{statusOf(refusal), refusal}
	}
	return last
}

type refusedError struct {
	error
	refusal *guard.Refusal
}

func (e refusedError) GRPCStatus() *status.Status { return status.Convert(e.error) }
func (e refusedError) Unwrap() error              { return e.refusal }
