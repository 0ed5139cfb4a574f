package why

import (
	"fmt"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/terminal"
	"github.com/vagus/vagus/query/traces"
)

const (
	leastAttempts = 3 // for a retry storm
	leastCalls    = 5 // for an N+1 that is new
	leastStanding = 8 // for an N+1 that was always there
)

// repeat is one span's calls from one site, made one after another.
type repeat struct {
	request      int32
	parent, site *site
	calls        int
	retries      bool    // most of them failed
	fatal        bool    // and the last one took the request with it
	ms           float64 // of all the calls, with the gaps between retries
	onPath       bool
}

func (v *visit) noteRepeats(parent int32, onPath bool) {
	if v.tree.Nodes[parent].After-parent <= leastAttempts {
		return
	}
	for _, calls := range groupBy(slices.Collect(v.tree.Children(parent)), v.site) {
		if len(calls) < leastAttempts {
			continue
		}
		var busy, reached time.Duration
		var failed, overlapping int
		for _, at := range calls {
			call := &v.tree.Nodes[at]
			failed += int(indicator(call.Failed()))
			overlapping += int(indicator(call.Offset+call.Length/10 < reached))
			busy, reached = busy+call.Length, max(reached, call.Offset+call.Length)
		}
		first, last := &v.tree.Nodes[calls[0]], &v.tree.Nodes[calls[len(calls)-1]]
		found := repeat{request: v.request, parent: v.site(parent), site: v.site(calls[0]), calls: len(calls), ms: traces.Milliseconds(busy), onPath: onPath}
		switch {
		case overlapping > len(calls)/10 || first.Kind == otlp.KindConsumer || last.Refused():
			continue
		case 5*failed >= 3*len(calls):
			found.retries, found.fatal = true, last.Failed() && v.requests[v.request].failed
			found.ms = traces.Milliseconds(reached - first.Offset)
		case len(calls) < leastCalls:
			continue
		}
		v.repeats = append(v.repeats, found)
	}
}

// repetitions finds N+1 patterns and retry storms.
func (s *sample) repetitions() []*cause {
	type pattern struct {
		operation traces.Operation
		peer      string
		retries   bool
	}
	var causes []*cause
	for _, repeats := range groupBy(s.repeats, func(r repeat) pattern { return pattern{r.site.Operation, r.site.peer, r.retries} }) {
		first, c := repeats[0], &cause{harm: map[int32]float64{}}
		for _, r := range repeats {
			// One call was needed in any case. Work that nobody waits for is still load on the callee.
			wasted := s.shareOf(r.request, r.ms*float64(r.calls-1)/float64(r.calls)) * max(indicator(r.onPath), 0.2)
			c.harm[r.request] = min(c.harm[r.request]+max(wasted, indicator(r.fatal), 0.001), 1)
		}
		spread := s.spreadOf(c)
		if grew := s.callsGrew(repeats); !spread.isNew() {
			c.Since = grew
		} else {
			c.Since = spread.since
		}
		var calls, ms, harm tally
		for _, r := range repeats {
			if request := &s.requests[r.request]; !request.start.Before(c.Since) {
				calls.add(float64(r.calls), request.weight)
				ms.add(r.ms, request.weight)
				harm.add(c.harm[r.request], request.weight)
			}
		}
		c.Service, c.Operation = first.site.Service, first.site.Name
		c.Evidence = fmt.Sprintf("It happens in %s, and takes %s each time.", spread, terminal.Milliseconds(ms.mean()))
		switch standing := c.Since.IsZero(); {
		case first.retries && (!standing || spread.reaches(0.02)):
			c.Kind = RetryStorm
			c.Summary = fmt.Sprintf("Retry storm: %s tries %s about %.0f times in a row, and most tries fail", first.parent, first.site, calls.mean())
		case !first.retries && (!standing || calls.mean() >= leastStanding && harm.mean() >= 0.05 && spread.reaches(0.005)):
			c.Kind = NPlusOne
			c.Summary = fmt.Sprintf("N+1: %s calls %s about %.0f times, one after another", first.parent, first.site, calls.mean())
		default:
			continue
		}
		causes = append(causes, c)
	}
	return causes
}

// callsGrew returns when a loop got much longer, or zero.
func (s *sample) callsGrew(repeats []repeat) time.Time {
	slices.SortStableFunc(repeats, func(a, b repeat) int { return s.requests[a.request].start.Compare(s.requests[b.request].start) })
	points := make([]point, len(repeats))
	for i, r := range repeats {
		points[i] = point{float64(r.calls), s.requests[r.request].weight}
	}
	if at, found := rise(points, ofMeans, surprising); found && tallyOf(points[at:]).mean() >= 1.5*tallyOf(points[:at]).mean() {
		return s.requests[repeats[at].request].start
	}
	return time.Time{}
}
