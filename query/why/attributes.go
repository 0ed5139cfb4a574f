package why

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/terminal"
	"github.com/vagus/vagus/query/traces"
)

// observation is the first span that a request has at a site.
type observation struct {
	request        int32
	stratum        *stratum
	ms             float64
	failed, onPath bool
}

// level is the duration on a scale where ratios are differences.
func (o *observation) level() float64 { return math.Log(o.ms + 0.05) }

// valueTable lists, for each attribute value at each site, the observations that have it.
type valueTable struct {
	values  []*attributeValue
	byHash  map[uint64]*attributeValue
	columns map[uint64]*column
	text    []byte
}

// column is one key at one site.
type column struct {
	key      string
	ignored  bool
	distinct int
}

type attributeValue struct {
	*column
	text         string
	observations []int32
}

func newValueTable() valueTable {
	return valueTable{byHash: map[uint64]*attributeValue{}, columns: map[uint64]*column{}}
}

func (v *visit) noteAttributes(at int32, onPath bool) {
	node, stratum := &v.tree.Nodes[at], v.stratum(at)
	if stratum.lastObserved == v.request+1 || node.Flaws&traces.Untimed != 0 || node.Refused() {
		return
	}
	o := observation{v.request, stratum, traces.Milliseconds(node.Length), node.Failed(), onPath}
	stratum.lastObserved = v.request + 1
	if !o.failed {
		stratum.logDuration.add(o.level(), v.requests[v.request].weight)
	}
	v.values.add(stratum.site, node.Attributes, int32(len(v.spans)))
	// A process is judged by the span at which the request enters it.
	if at == v.root || v.tree.Nodes[node.Parent].Service() != node.Service() || node.Entry() {
		v.values.add(stratum.site, node.Scope.Resource.Attributes, int32(len(v.spans)))
	}
	v.spans = append(v.spans, o)
}

func (t *valueTable) add(site *site, attributes otlp.Attributes, observation int32) {
	const mostPerKey, mostValues, longest = 1000, 100_000, 200
	for _, attribute := range attributes {
		keyHash := xxh3.HashSeed(attribute.Key, uint64(site.number))
		c := t.columns[keyHash]
		if c == nil {
			c = &column{key: string(attribute.Key), ignored: explainsNothing(string(attribute.Key))}
			t.columns[keyHash] = c
		}
		if c.ignored || len(attribute.Value) > longest {
			continue
		}
		t.text = attribute.Value.AppendText(t.text[:0])
		hash := xxh3.HashSeed(t.text, keyHash)
		value := t.byHash[hash]
		if value == nil {
			if c.distinct++; c.distinct > mostPerKey || len(t.values) >= mostValues {
				continue
			}
			value = &attributeValue{column: c, text: string(t.text)}
			t.values, t.byHash[hash] = append(t.values, value), value
		}
		if n := len(value.observations); n == 0 || value.observations[n-1] != observation {
			value.observations = append(value.observations, observation)
		}
	}
}

// explainsNothing reports keys that tell how a span ended, or which work it is: those differ by nature.
func explainsNothing(key string) bool {
	for _, part := range [...]string{
		"status", "error", "exception", "response", "retry", "resend", "attempt", "duration", "vagus.", "otel.", "telemetry.", "sampler.",
		"method", "route", "span_name", "url", "http.target", "db.statement", "db.query", "db.operation", "db.sql", "db.collection", "rpc.service", "code.",
	} {
		if strings.Contains(key, part) {
			return true
		}
	}
	return false
}

// outcomes is how some observations went. Times leave out failures, which are often quick.
type outcomes struct {
	failure      tally
	ms, slowness tally // slowness is the level above that of the observation's stratum
	stall        tally // of taking four times as long as usual
}

func (t *outcomes) add(o *observation, weight float64) {
	if t.failure.add(indicator(o.failed), weight); !o.failed {
		slowness := o.level() - o.stratum.logDuration.mean()
		t.ms.add(o.ms, weight)
		t.slowness.add(slowness, weight)
		t.stall.add(indicator(slowness > math.Log(4)), weight)
	}
}

// attributes finds values with which a site's spans are slower, or fail more, than its others.
func (s *sample) attributes() []*cause {
	add := func(to *outcomes, o *observation) { to.add(o, s.requests[o.request].weight) }
	bySite := make([]outcomes, len(s.sites))
	for i := range s.spans {
		add(&bySite[s.spans[i].stratum.number], &s.spans[i])
	}
	var causes []*cause
	byValue := map[[2]string]*cause{}
	for _, value := range s.values.values {
		site := s.spans[value.observations[0]].stratum.site
		whole, with := bySite[site.number], outcomes{}
		if count := len(value.observations); count < 5 || count > whole.failure.count-5 {
			continue
		}
		for _, i := range value.observations {
			add(&with, &s.spans[i])
		}
		failing, slower := s.failsMore(value, with.failure, whole.failure), s.isSlower(value, with, whole)
		c := cmp.Or(failing, slower)
		if c == nil {
			continue
		}
		if failing != nil && slower != nil {
			summary, evidence := slower.Summary+" and "+failing.Summary, slower.Evidence+"; "+failing.Evidence
			c.absorb(slower)
			c.Summary, c.Evidence = summary, evidence
		}
		c.Kind, c.Service, c.Operation, c.Attribute, c.Value = Attribute, site.Service, site.Name, value.key, value.text
		c.Summary = fmt.Sprintf("%s = %s stands out: with it, %s %s", value.key, value.text, site, c.Summary)
		c.Evidence += fmt.Sprintf(" (%d spans with it, %d without).", with.failure.count, whole.failure.count-with.failure.count)
		if known := byValue[[2]string{value.key, value.text}]; known != nil {
			known.absorb(c)
		} else {
			causes, byValue[[2]string{value.key, value.text}] = append(causes, c), c
		}
	}
	return s.withoutEchoes(causes)
}

func (s *sample) failsMore(value *attributeValue, with, whole tally) *cause {
	z, others := ofShares(with, whole), whole.without(with).mean()
	if z < surprising || with.mean() < 3*others {
		return nil
	}
	c := &cause{harm: map[int32]float64{}, score: z}
	for _, i := range value.observations {
		if o := &s.spans[i]; o.failed {
			c.harm[o.request] = max(indicator(s.requests[o.request].failed), survived)
		}
	}
	c.Summary, c.Evidence = "fails more often", fmt.Sprintf("%s fail with it, and %s without", percent(with.mean()), percent(others))
	return c
}

// isSlower looks for a shift of all the value's spans, and for more stalls among them.
func (s *sample) isSlower(value *attributeValue, with, whole outcomes) *cause {
	c, others := &cause{harm: map[int32]float64{}}, whole.slowness.without(with.slowness).mean()
	if ofMeans(with.slowness, whole.slowness) >= surprising && with.slowness.mean()-others >= math.Log(1.35) {
		c.score = pooled(with.slowness, whole.slowness)
	} else if z := ofShares(with.stall, whole.stall); z >= surprising && with.stall.mean() >= 3*whole.stall.without(with.stall).mean() {
		c.score = z
	} else {
		return nil
	}
	var harm tally
	for _, i := range value.observations {
		if o := &s.spans[i]; o.onPath && !o.failed {
			c.harm[o.request] = s.shareOf(o.request, o.ms-math.Exp(o.stratum.logDuration.mean()+others))
			harm.add(c.harm[o.request], s.requests[o.request].weight)
		}
	}
	if harm.mean() < 0.08 {
		return nil
	}
	c.Summary = "is slower"
	c.Evidence = fmt.Sprintf("It takes %s on average with it, and %s without", terminal.Milliseconds(with.ms.mean()), terminal.Milliseconds(whole.ms.without(with.ms).mean()))
	return c
}

// withoutEchoes drops a value that only travels with a sharper one, as a zone does with a bad host in it.
// Values that the sample cannot tell apart all stay, those that people act on first.
func (s *sample) withoutEchoes(causes []*cause) []*cause {
	const most = 4
	familiarity := func(c *cause) int {
		return slices.Index([]string{"k8s.pod.name", "host.name", otlp.KeyVersion}, c.Attribute)
	}
	slices.SortStableFunc(causes, func(a, b *cause) int {
		return cmp.Or(cmp.Compare(float32(b.score), float32(a.score)), familiarity(b)-familiarity(a))
	})
	var kept []*cause
	for _, c := range causes {
		echoes := func(sharper *cause) bool {
			return float32(c.score) < float32(sharper.score) && s.overlap(c, sharper) >= 0.5*min(s.overlap(c, c), s.overlap(sharper, sharper))
		}
		if len(kept) < most && !slices.ContainsFunc(kept, echoes) {
			kept = append(kept, c)
		}
	}
	return kept
}
