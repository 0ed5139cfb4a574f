package vagusgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
	"github.com/vagus/vagus/sdk/retry"
	"github.com/vagus/vagus/sdk/sdktest"
	"github.com/vagus/vagus/sdk/vagusgrpc"
)

type service struct {
	testpb.UnimplementedTestServiceServer
	call func(context.Context) error
}

func (s service) EmptyCall(ctx context.Context, in *testpb.Empty) (*testpb.Empty, error) {
	return in, s.call(ctx)
}

func (service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	_ = stream.Send(&testpb.StreamingOutputCallResponse{})
	_, err := stream.Recv()
	return err
}

func connect(client, server *sdk.SDK, call func(context.Context) error) (conn *grpc.ClientConn, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	s := grpc.NewServer(vagusgrpc.ServerOptions(server)...)
	testpb.RegisterTestServiceServer(s, service{call: call})
	grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	go func() { _ = s.Serve(listener) }()
	conn, err = grpc.NewClient(listener.Addr().String(), append(vagusgrpc.DialOptions(client, "payments"), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		log.Fatal(err)
	}
	return conn, func() {
		conn.Close()
		s.GracefulStop()
	}
}

func TestMarkTravelsToTrustingServersOnly(t *testing.T) {
	for _, internal := range []bool{true, false} {
		client, server := sdktest.Start(t, sdk.Config{}), sdktest.Start(t, sdk.Config{Internal: internal})
		marked := make(chan bool, 1)
		conn, stop := connect(client.SDK, server.SDK, func(ctx context.Context) error { marked <- sdk.IsLoadTest(ctx); return nil })
		_, err := testpb.NewTestServiceClient(conn).EmptyCall(sdk.WithPriority(t.Context(), guard.LoadTest), &testpb.Empty{})
		stop()
		if err != nil || <-marked != internal || server.Spans()[0].Parent.SpanID() != client.Spans()[0].SpanContext.SpanID() {
			t.Errorf("internal %v: the mark or the parent is wrong, or %v", internal, err)
		}
	}
}

func TestRefusalHasStatusHintReasonAndMarks(t *testing.T) {
	client := sdktest.Start(t, sdk.Config{})
	server := sdktest.Start(t, sdk.Config{Guard: true, Check: func(string, string) error { return &guard.Refusal{Reason: guard.RateLimit, RetryAfter: 3e9} }})
	conn, stop := connect(client.SDK, server.SDK, nil)
	_, err := testpb.NewTestServiceClient(conn).EmptyCall(t.Context(), &testpb.Empty{})
	if _, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}); err != nil {
		t.Errorf("the health check got %v", err)
	}
	stop()
	details := status.Convert(err).Details()
	if !errors.Is(err, guard.RateLimit) || status.Code(err) != codes.ResourceExhausted || details[1].(*errdetails.RetryInfo).RetryDelay.Seconds != 3 {
		t.Errorf("got %v with %v", err, details)
	}
	for _, v := range []*sdktest.Recorder{client, server} {
		for _, span := range v.Spans() {
			if refused := sdktest.Attribute(span, sdk.AttributeRefused) == "rate_limit"; refused != (span.Name == "grpc.testing.TestService/EmptyCall") {
				t.Errorf("%s has %v", span.Name, span.Attributes)
			}
		}
	}
}

func TestStreamsHoldNoSlotAndRetriesNeedLeave(t *testing.T) {
	client := sdktest.Start(t, sdk.Config{Dependencies: map[string]sdk.DependencyConfig{"payments": {Retry: &retry.Config{Backoff: 1}}}})
	server := sdktest.Start(t, sdk.Config{Guard: true, Limit: limit.AdaptiveConfig{Max: 1}})
	calls := make(chan int, 10)
	conn, stop := connect(client.SDK, server.SDK, func(context.Context) error { calls <- 1; return status.Error(codes.Unavailable, "later") })
	defer stop()
	rpc := testpb.NewTestServiceClient(conn)
	for range 3 {
		stream, err := rpc.FullDuplexCall(t.Context())
		if err == nil {
			_, err = stream.Recv()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	_, _ = rpc.EmptyCall(t.Context(), &testpb.Empty{})
	once := len(calls)
	if _, err := rpc.EmptyCall(t.Context(), &testpb.Empty{}, vagusgrpc.Repeatable{}); status.Convert(err).Message() != "later" || once != 1 || len(calls) != 4 {
		t.Errorf("got %v after %d and %d calls", err, once, len(calls))
	}
}

func Example() {
	vagus, _ := sdktest.New(sdk.Config{Guard: true})
	defer func() { _ = vagus.Shutdown(context.Background()) }()
	// connect passes ServerOptions(vagus) to grpc.NewServer, and DialOptions(vagus, "payments") to grpc.NewClient.
	conn, stop := connect(vagus.SDK, vagus.SDK, func(context.Context) error { return nil })
	_, _ = testpb.NewTestServiceClient(conn).EmptyCall(context.Background(), &testpb.Empty{})
	stop()
	for _, span := range vagus.Spans() {
		fmt.Println(span.SpanKind, span.Name)
	}
	// Unordered output:
	// server grpc.testing.TestService/EmptyCall
	// client grpc.testing.TestService/EmptyCall
}
