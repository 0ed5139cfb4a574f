package workload

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

// Truth is what some requests hold, counted span by span.
type Truth struct {
	Spans, Bytes int
	First, Last  time.Time
	Services     map[string]*Service
	Traces       map[otlp.TraceID]Trace
}

// Service is the truth about one service.
type Service struct {
	Spans, ErrorSpans int
	// Requests holds the durations of the server, consumer and root spans, sorted.
	Requests []time.Duration
	// Ended counts spans by the Unix second in which they ended.
	Ended map[int64]int
}

// Trace is the truth about one trace.
type Trace struct {
	Spans  int32
	Failed bool
}

// Survey reads every span of the requests.
func Survey(requests [][]byte) (*Truth, error) {
	t := &Truth{Services: map[string]*Service{}, Traces: map[otlp.TraceID]Trace{}}
	first, last := uint64(math.MaxUint64), uint64(0)
	var decoder otlp.Decoder
	for _, request := range requests {
		t.Bytes += len(request)
		if err := decoder.Walk(request, func(s *otlp.Span) error {
			first, last = min(first, s.Start), max(last, s.End)
			t.add(s)
			return nil
		}); err != nil {
			return nil, err
		}
	}
	for _, service := range t.Services {
		slices.Sort(service.Requests)
	}
	t.First, t.Last = otlp.Time(first), otlp.Time(last)
	return t, nil
}

func (t *Truth) add(s *otlp.Span) {
	service := t.Services[s.Service()]
	if service == nil {
		service = &Service{Ended: map[int64]int{}}
		t.Services[s.Service()] = service
	}
	trace := t.Traces[s.TraceID]
	t.Spans++
	trace.Spans++
	service.Spans++
	service.Ended[int64(s.End/1e9)]++
	if s.Status == otlp.StatusError {
		service.ErrorSpans++
		trace.Failed = true
	}
	if s.Kind == otlp.KindServer || s.Kind == otlp.KindConsumer || s.ParentID == 0 {
		service.Requests = append(service.Requests, time.Duration(s.End-s.Start))
	}
	t.Traces[s.TraceID] = trace
}

// Quantile is the nearest-rank duration of the service's requests.
func (s *Service) Quantile(q float64) time.Duration {
	return s.Requests[max(int(math.Ceil(q*float64(len(s.Requests)))), 1)-1]
}

// SampleTraces returns the ids of up to n traces. Ids are random, so the lowest are a fair sample.
func (t *Truth) SampleTraces(n int) []otlp.TraceID {
	ids := slices.SortedFunc(maps.Keys(t.Traces), func(a, b otlp.TraceID) int { return bytes.Compare(a[4:], b[4:]) })
	return ids[:min(n, len(ids))]
}

// Probe is an attribute that some span of a service has.
type Probe struct{ Service, Key, Value string }

// SampleAttributes returns up to n values, from all through the requests, of one
// text attribute: the one with the most different values among the first spans.
func SampleAttributes(requests [][]byte, n int) (probes []Probe) {
	var decoder otlp.Decoder
	each := func(request []byte, visit func(Probe)) {
		_ = decoder.Walk(request, func(s *otlp.Span) error { // Survey reports damage
			for _, a := range s.Attributes {
				if text := a.Value.Str(); len(text) > 0 && len(text) <= 64 {
					visit(Probe{s.Service(), string(a.Key), string(text)})
				}
			}
			return nil
		})
	}
	values := map[string]map[string]bool{}
	for _, request := range requests[:min(len(requests), 200)] {
		each(request, func(p Probe) {
			if values[p.Key] == nil {
				values[p.Key] = map[string]bool{}
			}
			values[p.Key][p.Value] = true
		})
	}
	key := slices.MaxFunc(slices.Sorted(maps.Keys(values)), func(a, b string) int { return cmp.Compare(len(values[a]), len(values[b])) })
	for i, request := range requests {
		each(request, func(p Probe) {
			if p.Key == key && len(probes)*len(requests) <= i*n {
				probes = append(probes, p)
			}
		})
	}
	return probes[:min(n, len(probes))]
}
