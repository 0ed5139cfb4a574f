// Package degrade lets a service do less instead of failing: named switches,
// fallbacks, last good values, and a pressure level for handlers to go by.
// What a request did without is named in its Vagus-Degraded response header.
package degrade

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Level says how hard pressed a service, or a service that called it, is.
type Level uint8

// The levels.
const (
	Calm     Level = iota
	Strained       // requests are queueing: a good time to skip optional work
	Shedding       // requests are being refused
)

// Switches is a set of named switches, all off at first. The zero value is
// ready, and safe for concurrent use.
type Switches struct {
	local     sync.Map
	overrides atomic.Pointer[map[string]bool]
}

// Set turns a switch on or off.
func (s *Switches) Set(name string, on bool) { s.local.Store(name, on) }

// Override replaces the settings that take precedence over Set. The SDK calls
// it with those of the policy centre. It keeps the map.
func (s *Switches) Override(settings map[string]bool) { s.overrides.Store(&settings) }

// On reports whether a switch is on, and if so notes the request as degraded.
func (s *Switches) On(ctx context.Context, name string) bool {
	value, _ := s.local.Load(name)
	on := value == true
	if overrides := s.overrides.Load(); overrides != nil {
		if override, ok := (*overrides)[name]; ok {
			on = override
		}
	}
	if on {
		Note(ctx, name)
	}
	return on
}

// State is one request's pressure level and what it has done without.
// The SDK makes one for each request that it serves.
type State struct {
	Level Level

	mu    sync.Mutex
	names []string
}

type stateKey struct{}

// NewContext returns a context in which [Note] and [Pressure] use state.
func NewContext(ctx context.Context, state *State) context.Context {
	return context.WithValue(ctx, stateKey{}, state)
}

// Header returns the noted names, separated by commas.
func (s *State) Header() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.names, ",")
}

// Pressure returns the level at which the request was admitted.
func Pressure(ctx context.Context) Level {
	if state, ok := ctx.Value(stateKey{}).(*State); ok {
		return state.Level
	}
	return Calm
}

// Note records that the request did without name. A request keeps 16 names of up
// to 64 bytes; characters that do not belong in a header become "_".
func Note(ctx context.Context, name string) {
	state, ok := ctx.Value(stateKey{}).(*State)
	if !ok || name == "" {
		return
	}
	name = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' || r == ',' || r == '"' {
			return '_'
		}
		return r
	}, name[:min(len(name), 64)])
	state.mu.Lock()
	defer state.mu.Unlock()
	if len(state.names) < 16 && !slices.Contains(state.names, name) {
		state.names = append(state.names, name)
	}
}
