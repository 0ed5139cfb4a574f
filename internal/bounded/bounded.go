// Package bounded has a map for state kept per route, host or flow: read on
// every request, rarely added to, and keyed by names that outsiders can invent.
package bounded

import (
	"iter"
	"maps"
	"sync"
	"sync/atomic"
)

// Map holds a limited number of entries. Reads take no lock; writes copy the map.
type Map[K comparable, V any] struct {
	size    int
	mu      sync.Mutex
	entries atomic.Pointer[map[K]V]
}

// NewMap returns a Map of at most size entries.
func NewMap[K comparable, V any](size int) *Map[K, V] {
	m := &Map[K, V]{size: size}
	m.entries.Store(&map[K]V{})
	return m
}

// Get returns the value for key, if there is one.
func (m *Map[K, V]) Get(key K) (V, bool) {
	value, ok := (*m.entries.Load())[key]
	return value, ok
}

// GetOrAdd returns the value for key, creating it if needed. It reports false
// when key is new and the map is full.
func (m *Map[K, V]) GetOrAdd(key K, create func() V) (V, bool) {
	entries := *m.entries.Load()
	if value, ok := entries[key]; ok || len(entries) >= m.size {
		return value, ok
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	entries = *m.entries.Load()
	if value, ok := entries[key]; ok || len(entries) >= m.size {
		return value, ok
	}
	next := maps.Clone(entries)
	value := create()
	next[key] = value
	m.entries.Store(&next)
	return value, true
}

// DeleteFunc removes the entries for which unwanted returns true.
func (m *Map[K, V]) DeleteFunc(unwanted func(K, V) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := maps.Clone(*m.entries.Load())
	maps.DeleteFunc(next, unwanted)
	m.entries.Store(&next)
}

// All iterates over the entries that the map has now, in no order.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(*m.entries.Load()) }
