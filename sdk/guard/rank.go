package guard

import (
	"fmt"
	"slices"
)

// Priority says which work is refused first. The zero value is Normal.
type Priority int8

// The priorities, from first refused to last.
const (
	LoadTest Priority = iota - 2 // given to marked traffic, whatever its route
	Batch
	Normal
	High
	Critical
)

func priorityNames() []string { return []string{"load-test", "batch", "normal", "high", "critical"} }

// Valid reports whether p is one of the priorities.
func (p Priority) Valid() bool { return p >= LoadTest && p <= Critical }

// String returns the priority's name.
func (p Priority) String() string {
	if !p.Valid() {
		return fmt.Sprintf("priority(%d)", int8(p))
	}
	return priorityNames()[p-LoadTest]
}

// ParsePriority reads "batch", "normal", "high" or "critical".
func ParsePriority(name string) (Priority, error) {
	i := slices.Index(priorityNames(), name)
	if i < 1 {
		return Normal, fmt.Errorf("%q is not batch, normal, high or critical", name)
	}
	return LoadTest + Priority(i), nil
}

// Standing orders callers within one priority. The zero value is Ordinary.
type Standing int8

// The standings, from first refused to last.
const (
	Heavy Standing = iota - 1 // sends far more than other clients
	Ordinary
	Privileged
)

// Tiers is the number of combinations of priority and standing.
const Tiers = 15

// Rank is a request's place in line.
type Rank struct {
	Priority Priority
	Standing Standing
	// Cohort breaks ties, and low ones go first. It should be uniformly random
	// and the same for all calls of a request, so that every tier of services
	// refuses the same requests and the others finish.
	Cohort uint8
}

// Tier returns 0 for the rank that is refused last, up to Tiers-1.
func (r Rank) Tier() int {
	return int(Critical-min(max(r.Priority, LoadTest), Critical))*3 + int(Privileged-min(max(r.Standing, Heavy), Privileged))
}
