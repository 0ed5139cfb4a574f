// Package vagusredis traces and guards go-redis, and keeps a fleet-wide token
// bucket and last good values in Redis.
package vagusredis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/degrade"
	"github.com/vagus/vagus/sdk/guard"
)

// Instrument traces and guards a client as the dependency called name, and measures
// its pool. Spans have the names of commands, never keys or values. Commands that
// block on purpose are traced only.
func Instrument(vagus *sdk.SDK, name string, client redis.UniversalClient) error {
	client.AddHook(hook{vagus, name})
	peer := redisotel.WithAttributes(attribute.String("peer.service", name))
	return errors.Join(
		redisotel.InstrumentTracing(client, peer, redisotel.WithTracerProvider(vagus.TracerProvider()),
			redisotel.WithDBStatement(false), redisotel.WithCallerEnabled(false)),
		redisotel.InstrumentMetrics(client, peer, redisotel.WithMeterProvider(vagus.MeterProvider())),
	)
}

type hook struct {
	vagus *sdk.SDK
	name  string
}

// insideKey marks the context of a guarded command, so that the handshake of a
// connection made for it is not guarded a second time.
type insideKey struct{}

func (h hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		switch command.Name() {
		case "blpop", "brpop", "blmove", "blmpop", "brpoplpush", "bzpopmin", "bzpopmax", "bzmpop", "xread", "xreadgroup", "wait", "waitaof":
			return next(ctx, command)
		}
		return h.do(ctx, command.Name(), []redis.Cmder{command}, func(ctx context.Context) error { return next(ctx, command) })
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		return h.do(ctx, "redis.pipeline", commands, func(ctx context.Context) error { return next(ctx, commands) })
	}
}

func (h hook) do(ctx context.Context, operation string, commands []redis.Cmder, run func(context.Context) error) error {
	if ctx.Value(insideKey{}) != nil {
		return run(ctx)
	}
	err := h.vagus.Do(context.WithValue(ctx, insideKey{}, true), sdk.Call{Dependency: h.name, Operation: operation, Traced: true, Classify: classify}, run)
	if errors.Is(err, guard.ErrRefused) {
		for _, command := range commands {
			command.SetErr(err)
		}
	}
	return err
}

// classify takes any reply, a miss or a wrong type too, for a sign of health.
func classify(err error) guard.Outcome {
	if _, replied := errors.AsType[redis.Error](err); replied && !redis.IsLoadingError(err) && !redis.IsClusterDownError(err) {
		return guard.Success
	}
	return guard.Classify(err)
}

// storeTimeout bounds a Store's commands, if the client has ContextTimeoutEnabled.
const storeTimeout = 100 * time.Millisecond

// Store is a [degrade.Store] that the fleet shares. Values are kept as JSON.
type Store[T any] struct {
	client redis.UniversalClient
	prefix string
	maxAge time.Duration
	saving chan struct{}
}

// NewStore keeps values for maxAge under keys that begin with prefix.
func NewStore[T any](client redis.UniversalClient, prefix string, maxAge time.Duration) (*Store[T], error) {
	if client == nil || maxAge < time.Millisecond {
		return nil, fmt.Errorf("vagusredis: a store needs a client and a maxAge of at least 1ms, got %v", maxAge)
	}
	return &Store[T]{client: client, prefix: prefix, maxAge: maxAge, saving: make(chan struct{}, 16)}, nil
}

// Load implements [degrade.Store].
func (s *Store[T]) Load(ctx context.Context, key string) (value T, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	text, err := s.client.Get(ctx, s.prefix+key).Bytes()
	if errors.Is(err, redis.Nil) {
		return value, degrade.ErrNoValue
	} else if err != nil {
		return value, err
	}
	err = json.Unmarshal(text, &value)
	return value, err
}

// Save implements [degrade.Store]. It writes in the background, and skips a value
// when 16 writes are waiting, so a slow Redis delays no request.
func (s *Store[T]) Save(_ context.Context, key string, value T) {
	text, err := json.Marshal(value)
	if err != nil {
		return
	}
	select {
	case s.saving <- struct{}{}:
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*storeTimeout)
			defer cancel()
			s.client.Set(ctx, s.prefix+key, text, s.maxAge)
			<-s.saving
		}()
	default:
	}
}
