package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/traces"
)

// survived is the harm of an error that its request got over.
const survived = 0.1

// origin is where a request's errors began, or where a guard refused it.
type origin struct {
	request int32
	site    *site
	refused bool
	message string // the error's, or the guard's reason
}

// noteFailure follows errors downwards. Among several it follows the last to end, which its parent did not get over.
func (v *visit) noteFailure() {
	nodes := v.tree.Nodes
	troubled := func(at int32) bool { return nodes[at].Failed() || nodes[at].Refused() }
	deepest, guard := int32(traces.None), int32(traces.None)
	for from, to := v.root, nodes[v.root].After; ; from, to = deepest+1, nodes[deepest].After {
		next := int32(traces.None)
		for at := from; at < to; at++ {
			if !troubled(at) {
				continue
			}
			if next == traces.None || nodes[at].Offset+nodes[at].Length > nodes[next].Offset+nodes[next].Length {
				next = at
			}
			at = nodes[at].After - 1
		}
		if next == traces.None {
			break
		}
		if deepest = next; nodes[next].Refused() {
			guard = next
		}
	}
	if guard != traces.None {
		v.requests[v.request].refused = nodes[v.root].Failed() || nodes[v.root].Refused()
		v.origins = append(v.origins, origin{v.request, v.site(guard), true, nodes[guard].Attributes.Get(otlp.KeyRefused).Text()})
	} else if deepest != traces.None {
		v.origins = append(v.origins, origin{v.request, v.site(deepest), false, errorMessage(&nodes[deepest])})
	}
}

func errorMessage(node *traces.Node) string {
	message := string(node.StatusMessage)
	for _, event := range node.Events {
		if message == "" {
			message = otlp.ParseEvent(event).Attributes.Get("exception.message", "exception.type").Text()
		}
	}
	if code := node.Attributes.Get(otlp.Aliases(otlp.KeyHTTPStatus)...); message == "" && code != nil {
		message = "HTTP " + code.Text()
	}
	message, _, _ = strings.Cut(message, "\n")
	return fmt.Sprintf("%.160s", message)
}

// failures finds the sites at which errors begin, and the guards that refuse.
func (s *sample) failures() []*cause {
	type place struct {
		site    *site
		refused bool
	}
	var causes []*cause
	for _, origins := range groupBy(s.origins, func(o origin) place { return place{o.site, o.refused} }) {
		first, c := origins[0], &cause{harm: map[int32]float64{}}
		var fatal tally
		for _, o := range origins {
			c.harm[o.request] = max(indicator(s.requests[o.request].failed || s.requests[o.request].refused), survived)
			fatal.add(indicator(s.requests[o.request].failed), s.requests[o.request].weight)
		}
		message := slices.MaxFunc(groupBy(origins, func(o origin) string { return o.message }), func(a, b []origin) int { return len(a) - len(b) })[0].message
		spread := s.spreadOf(c)
		c.Kind, c.Service, c.Operation, c.Since = ErrorOrigin, first.site.Service, first.site.Name, spread.since
		c.Summary, c.Evidence = "Errors begin in "+first.site.String(), "It is the deepest span to fail in "+spread.String()+"."
		switch {
		case first.refused && (spread.isNew() || spread.share.mean() >= 0.005):
			c.Kind, c.Attribute, c.Value = GuardRefusing, otlp.KeyRefused, message
			c.Summary, c.Evidence = fmt.Sprintf("A guard is refusing %s, for the reason %s", first.site, message), "It refused work in "+spread.String()+"."
		case first.refused, fatal.mean() < 0.5 && len(origins) < 5, !spread.isNew() && !spread.reaches(0.02/max(fatal.mean(), 0.2)):
			continue
		case fatal.mean() < 0.5:
			c.Summary += ", though most requests survive them"
		}
		if message != "" && !first.refused {
			c.Evidence += fmt.Sprintf(" Most often it says: %s", message)
		}
		causes = append(causes, c)
	}
	return causes
}

// spread says how common the requests are that a cause harmed.
type spread struct {
	since         time.Time
	share, before tally
	worstRoute    tally
}

func (s *sample) spreadOf(c *cause) (result spread) {
	harmed := func(r int32) float64 { return indicator(c.harm[r] > 0) }
	if len(c.harm) >= 3 {
		points := s.points(s.byTime, harmed)
		if at, found := rise(points, ofShares, notable); found {
			before, after := tallyOf(points[:at]), tallyOf(points[at:])
			if after.mean() >= 2*before.mean() {
				return spread{since: s.requests[s.byTime[at]].start, share: after, before: before}
			}
		}
	}
	byRoute := map[*route]tally{}
	for index, r := range s.requests {
		if r.inRange {
			share := byRoute[r.route]
			share.add(harmed(int32(index)), r.weight)
			result.share.add(harmed(int32(index)), r.weight)
			byRoute[r.route] = share
		}
	}
	for _, share := range byRoute {
		if result.worstRoute.count == 0 || share.atLeast() > result.worstRoute.atLeast() {
			result.worstRoute = share
		}
	}
	return result
}

func (p spread) isNew() bool { return !p.since.IsZero() }

// reaches reports whether the cause surely harms a share of all requests, or five times that of one route's.
func (p spread) reaches(share float64) bool {
	return p.share.atLeast() >= share || p.worstRoute.atLeast() >= 5*share
}

func (p spread) String() string {
	if p.isNew() {
		return fmt.Sprintf("%s of requests, up from %s (%d requests before, %d since)", percent(p.share.mean()), percent(p.before.mean()), p.before.count, p.share.count)
	}
	return fmt.Sprintf("%s of requests (%d examined)", percent(p.share.mean()), p.share.count)
}

// groupBy keeps groups in the order of their first items. Past a bound it keeps the largest,
// as work is done on every request for each group.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	const mostGroups = 200
	var groups [][]T
	places := map[K]int{}
	for _, item := range items {
		place, known := places[key(item)]
		if !known {
			place, places[key(item)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[place] = append(groups[place], item)
	}
	if len(groups) > mostGroups {
		slices.SortStableFunc(groups, func(a, b []T) int { return len(b) - len(a) })
	}
	return groups[:min(len(groups), mostGroups)]
}
