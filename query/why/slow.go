package why

import (
	"cmp"
	"fmt"
	"math"

	"github.com/vagus/vagus/internal/terminal"
	"github.com/vagus/vagus/query/traces"
)

// slowOperations finds the operations that gained time on the critical path.
// One that did so in several routes is told of as in the route that it harmed most.
func (s *sample) slowOperations() []*cause {
	var causes []*cause
	byOperation := map[traces.Operation]*cause{}
	for _, route := range s.routes {
		for _, stratum := range route.strata {
			if len(stratum.critical) < 5 {
				continue
			}
			c := s.slowerThanBefore(route, stratum)
			if c == nil {
				c = s.slowInSomeRequests(route, stratum)
			}
			if c == nil {
				continue
			}
			c.Kind, c.Service, c.Operation, c.score = SlowOperation, stratum.Service, stratum.Name, s.overlap(c, c)
			if known := byOperation[stratum.Operation]; known != nil {
				known.absorb(c)
			} else {
				causes, byOperation[stratum.Operation] = append(causes, c), c
			}
		}
	}
	return causes
}

// absorb adds the harm of another sighting of a cause, and takes its words if it scores higher.
func (c *cause) absorb(other *cause) {
	for request, harm := range other.harm {
		c.harm[request] = max(c.harm[request], harm)
	}
	since := cmp.Or(c.Since, other.Since)
	if other.score > c.score {
		c.Finding, c.score = other.Finding, other.score
	}
	c.Since = cmp.Or(c.Since, since)
}

func (s *sample) slowerThanBefore(route *route, stratum *stratum) *cause {
	// Squeezing times into [0, 1) keeps one stalled request from making a change.
	at, found := rise(s.points(route.served, func(r int32) float64 {
		return stratum.critical[r] / (stratum.critical[r] + route.typical)
	}), ofMeans, surprising)
	if !found {
		return nil
	}
	mean := func(requests []int32, value func(int32) float64) float64 {
		return tallyOf(s.points(requests, value)).mean()
	}
	own, total := func(r int32) float64 { return stratum.critical[r] }, func(r int32) float64 { return s.requests[r].ms }
	before, after := route.served[:at], route.served[at:]
	was, is, totalWas, totalIs := mean(before, own), mean(after, own), mean(before, total), mean(after, total)
	if is < 1.5*was || is-was < 0.05*totalWas || totalIs <= totalWas {
		return nil
	}
	c := &cause{harm: map[int32]float64{}}
	for _, r := range after {
		c.harm[r] = s.shareOf(r, stratum.critical[r]-was)
	}
	c.Since = s.requests[after[0]].start
	c.Summary = fmt.Sprintf("%s got slower: it gained %s on the critical path", stratum.site, terminal.Milliseconds(is-was))
	c.Evidence = fmt.Sprintf("Its own time in a %s request went from %s to %s on average, and the whole request from %s to %s (%d requests before, %d since).",
		route.Name, terminal.Milliseconds(was), terminal.Milliseconds(is), terminal.Milliseconds(totalWas), terminal.Milliseconds(totalIs), len(before), len(after))
	return c
}

func (s *sample) slowInSomeRequests(route *route, stratum *stratum) *cause {
	var present []int32
	for _, r := range route.served {
		if _, on := stratum.longest[r]; on && s.requests[r].inRange && !s.requests[r].failed {
			present = append(present, r)
		}
	}
	// The floor makes differences between tiny times count for nothing.
	level := func(r int32) float64 { return math.Log(stratum.longest[r] + route.typical/50) }
	from, found := secondMode(s.points(present, level))
	if !found {
		return nil
	}
	var share tally
	var own, total [2]tally // of normal requests, then of slow ones
	for _, r := range present {
		slow, weight := indicator(level(r) >= from), s.requests[r].weight
		share.add(slow, weight)
		own[int(slow)].add(stratum.critical[r], weight)
		total[int(slow)].add(s.requests[r].ms, weight)
	}
	gain := own[1].mean() - own[0].mean()
	if share.atLeast() < 0.015 || share.mean()*gain < 0.12*total[0].mean() || own[1].mean() < 3*own[0].mean() || gain < 0.5*total[0].mean() || total[1].mean() < 1.5*total[0].mean() {
		return nil
	}
	// So many "slow" requests are a second kind of work, such as a cache miss, unless a person would feel the gap.
	if share.mean() > 0.4 && gain < 50 {
		return nil
	}
	c := &cause{harm: map[int32]float64{}}
	for _, r := range present {
		if level(r) >= from {
			c.harm[r] = s.shareOf(r, stratum.critical[r]-own[0].mean())
		}
	}
	c.Summary = fmt.Sprintf("Slow requests lose their time in %s: it gains %s on the critical path", stratum.site, terminal.Milliseconds(gain))
	c.Evidence = fmt.Sprintf("In %s of the %s requests that wait for it, it takes %s rather than %s, and the whole request %s rather than %s (%d slow requests, %d normal).",
		percent(share.mean()), route.Name, terminal.Milliseconds(own[1].mean()), terminal.Milliseconds(own[0].mean()),
		terminal.Milliseconds(total[1].mean()), terminal.Milliseconds(total[0].mean()), own[1].count, own[0].count)
	return c
}
