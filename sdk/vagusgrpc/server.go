// Package vagusgrpc traces gRPC servers and clients with otelgrpc, and puts the
// SDK's guards on them. Routes are named as in "shop.Payments/Charge".
package vagusgrpc

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
)

// ServerOptions returns the options for [grpc.NewServer]. Health checks are never
// refused, and a stream holds no slot once it is admitted.
func ServerOptions(vagus *sdk.SDK) []grpc.ServerOption {
	// Receive has read the headers by the time otelgrpc starts the span.
	tracing := otelgrpc.NewServerHandler(tracingOptions(vagus, propagation.NewCompositeTextMapPropagator())...)
	return []grpc.ServerOption{
		grpc.StatsHandler(receiver{tracing, vagus}),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, in any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (out any, err error) {
			err = serve(ctx, false, func() (err error) {
				out, err = handler(ctx, in)
				return err
			})
			return out, err
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return serve(stream.Context(), true, func() error { return handler(server, stream) })
		}),
	}
}

// tracingOptions leaves otelgrpc's metrics off, as the guards measure the same calls.
func tracingOptions(vagus *sdk.SDK, propagator propagation.TextMapPropagator) []otelgrpc.Option {
	return []otelgrpc.Option{
		otelgrpc.WithTracerProvider(vagus.TracerProvider()), otelgrpc.WithMeterProvider(noop.NewMeterProvider()), otelgrpc.WithPropagators(propagator),
	}
}

type requestKey struct{}

type receiver struct {
	stats.Handler
	vagus *sdk.SDK
}

func (r receiver) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	header, _ := metadata.FromIncomingContext(ctx)
	in := sdk.Incoming{Route: strings.TrimPrefix(info.FullMethodName, "/"), Header: carrier(header)}
	in.Probe = strings.HasPrefix(in.Route, "grpc.health.v1.Health/")
	if caller, ok := peer.FromContext(ctx); ok {
		in.Address = caller.Addr.String()
	}
	ctx, request := r.vagus.Receive(ctx, in)
	return r.Handler.TagRPC(context.WithValue(ctx, requestKey{}, request), info)
}

func serve(ctx context.Context, stream bool, handle func() error) error {
	request, ok := ctx.Value(requestKey{}).(*sdk.Request)
	if !ok {
		return handle()
	}
	reply := func(refusal *guard.Refusal) {
		trailer := metadata.MD{}
		request.Reply(refusal, carrier(trailer).Set)
		_ = grpc.SetTrailer(ctx, trailer) // it fails only when the caller has gone
	}
	if refusal := request.Admit(ctx); refusal != nil {
		reply(refusal)
		return statusOf(refusal)
	}
	if stream {
		request.Detach()
	}
	outcome := guard.Failure // unless handle returns
	defer func() { request.Finish(ctx, outcome) }()
	err := handle()
	if outcome = classify(err); outcome != guard.Failure && outcome != guard.Refused {
		reply(nil)
		return err
	}
	outcome = guard.Failure // Finish knows whether a refusal caused it
	refusal := guard.AsRefusal(err)
	if refusal == nil {
		reply(request.RefusedBelow())
		return err
	}
	reply(refusal)
	return statusOf(refusal)
}

func statusOf(refusal *guard.Refusal) error {
	code := codes.Unavailable
	switch refusal.Reason {
	case guard.RateLimit, guard.Policy:
		code = codes.ResourceExhausted
	case guard.Expired:
		code = codes.DeadlineExceeded
	}
	detailed, err := status.New(code, refusal.Error()).WithDetails(
		&errdetails.ErrorInfo{Domain: "vagus", Reason: string(refusal.Reason)},
		&errdetails.RetryInfo{RetryDelay: durationpb.New(refusal.RetryAfter)},
	)
	if err != nil {
		return errors.Join(refusal, err)
	}
	return detailed.Err()
}

// classify counts only the codes that are the server's fault.
func classify(err error) guard.Outcome {
	if outcome := guard.Classify(err); outcome != guard.Failure {
		return outcome
	}
	switch status.Code(err) {
	case codes.Canceled:
		return guard.Canceled
	case codes.DeadlineExceeded:
		return guard.Timeout
	case codes.Unknown, codes.Internal, codes.Unavailable, codes.DataLoss, codes.ResourceExhausted:
		return guard.Failure
	}
	return guard.Success
}

type carrier metadata.MD

func (c carrier) Values(name string) []string { return metadata.MD(c).Get(name) }
func (c carrier) Get(name string) string      { return strings.Join(c.Values(name), ",") }
func (c carrier) Set(name, value string)      { metadata.MD(c).Set(name, value) }
func (c carrier) Keys() []string              { return propagation.HeaderCarrier(c).Keys() }
