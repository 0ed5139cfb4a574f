package degrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Fallback returns what primary returns, or if that fails what fallback does, and
// then notes name. If both fail it returns both errors. A canceled request gets no fallback.
func Fallback[T any](ctx context.Context, name string, primary, fallback func(context.Context) (T, error)) (T, error) {
	value, err := primary(ctx)
	if err == nil || errors.Is(ctx.Err(), context.Canceled) {
		return value, err
	}
	value, fallbackErr := fallback(ctx)
	if fallbackErr != nil {
		return value, errors.Join(err, fallbackErr)
	}
	Note(ctx, name)
	return value, nil
}

// ErrNoValue is returned by a [Store] that has no value for a key.
var ErrNoValue = errors.New("no last good value")

// Store keeps last good values. Its methods must be quick, even when ctx has ended.
type Store[T any] interface {
	// Load returns the value last saved for key, or ErrNoValue.
	Load(ctx context.Context, key string) (T, error)
	// Save keeps a value if it can.
	Save(ctx context.Context, key string, value T)
}

// LastGood returns what fetch returns and saves it. If fetch fails, it returns
// the value last saved for key, and notes name.
func LastGood[T any](ctx context.Context, name string, store Store[T], key string, fetch func(context.Context) (T, error)) (T, error) {
	return Fallback(ctx, name, func(ctx context.Context) (T, error) {
		value, err := fetch(ctx)
		if err == nil {
			store.Save(ctx, key, value)
		}
		return value, err
	}, func(ctx context.Context) (T, error) { return store.Load(ctx, key) })
}

// Memory is a [Store] in this process. Values are shared, not copied.
type Memory[T any] struct {
	maxAge time.Duration
	values *lru.Cache[string, saved[T]]
}

type saved[T any] struct {
	value T
	at    time.Time
}

// NewMemory keeps the size most recently used values, each for maxAge.
func NewMemory[T any](size int, maxAge time.Duration) (*Memory[T], error) {
	values, err := lru.New[string, saved[T]](size)
	if err != nil || maxAge <= 0 {
		return nil, fmt.Errorf("degrade: size and maxAge must be positive, got %d and %v", size, maxAge)
	}
	return &Memory[T]{maxAge: maxAge, values: values}, nil
}

// Load implements [Store].
func (m *Memory[T]) Load(_ context.Context, key string) (value T, err error) {
	if entry, ok := m.values.Get(key); ok && time.Since(entry.at) <= m.maxAge {
		return entry.value, nil
	}
	return value, ErrNoValue
}

// Save implements [Store].
func (m *Memory[T]) Save(_ context.Context, key string, value T) {
	m.values.Add(key, saved[T]{value, time.Now()})
}
