package querytest

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

// Fault is a kind of trouble that NewIncident can plant.
type Fault int

// The faults.
const (
	NoFault Fault = iota
	SlowOperation
	SlowSometimes
	SlowValue
	FailingValue
	NPlusOne
	Errors
	RetryStorm
	Refusals
	Faults // how many there are
)

func (f Fault) String() string {
	return [...]string{"no fault", "slow operation", "slow sometimes", "slow value", "failing value", "N+1", "errors", "retry storm", "refusals"}[f]
}

// EntryService takes every request of an Incident.
const EntryService = "gateway"

// Incident is traffic through a system that is made up from a seed, with one fault in it.
// Like a real system it has long tails, stalls, cache misses and stray errors even without one.
type Incident struct {
	Traces [][]otlp.Span
	Fault  Fault
	// Service and Operation are where the fault is; for a value, Attribute and Value say which.
	Service, Operation, Attribute, Value string

	random   *rand.Rand
	victim   *operation
	share    float64 // of the victim's calls that the fault hits
	delayMs  float64
	repeats  int
	strayErr float64
	scopes   map[string]*otlp.Scope

	// Of the trace being made.
	spans    []otlp.Span
	id       otlp.TraceID
	active   bool
	customer string
}

type operation struct {
	service, name, database string
	ownMs, sigma, chance    float64
	calls                   []*operation
	parallel                bool
}

// NewIncident makes requests that are spread over a time. The fault starts part of the way through,
// or for the kinds that can be told without a "before", in half of the cases from the start.
func NewIncident(seed uint64, fault Fault, requests int, start time.Time, length time.Duration) *Incident {
	in := &Incident{Fault: fault, random: rand.New(rand.NewPCG(seed, uint64(fault))), scopes: map[string]*otlp.Scope{}}
	routes := in.system()
	in.choose(routes)
	onset := 0.4 + 0.45*in.random.Float64()
	if fault == SlowSometimes || fault != SlowOperation && in.random.IntN(2) == 0 {
		onset = 0
	}
	for i := range requests {
		progress := float64(i) / float64(requests)
		in.spans, in.active, in.customer = nil, progress >= onset, fmt.Sprintf("customer-%d", int(40*math.Pow(in.random.Float64(), 2)))
		binary.BigEndian.PutUint64(in.id[:], in.random.Uint64())
		binary.BigEndian.PutUint64(in.id[8:], in.random.Uint64())
		in.serve(routes[in.random.IntN(len(routes))], 0, uint64(start.UnixNano())+uint64(progress*float64(length)), false)
		in.Traces = append(in.Traces, in.spans)
	}
	return in
}

func (in *Incident) between(low, high float64) float64 {
	return low * math.Pow(high/low, in.random.Float64())
}

// system returns the routes, each a tree of calls.
func (in *Incident) system() (routes []*operation) {
	tables := 0
	names := []string{"orders", "catalog", "pricing", "accounts", "stock", "payments", "search", "shipping"}
	in.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	var grow func(service, name string, depth int) *operation
	grow = func(service, name string, depth int) *operation {
		op := &operation{service: service, name: name, ownMs: in.between(1, 15), sigma: in.between(0.2, 0.8), chance: 1, parallel: in.random.IntN(4) == 0}
		for range 1 + in.random.IntN(3) {
			call := &operation{service: service, name: fmt.Sprintf("SELECT table_%d", tables), database: "postgresql", ownMs: in.between(0.5, 8), sigma: in.between(0.3, 0.9), chance: 1}
			if depth == 0 || depth == 1 && in.random.IntN(2) == 0 {
				callee := names[4*depth+in.random.IntN(4)]
				call = grow(callee, fmt.Sprintf("%s/Call%d", callee, in.random.IntN(1000)), depth+1)
			}
			if len(op.calls) > 0 && in.random.IntN(4) == 0 {
				call.chance = in.between(0.1, 0.7)
			}
			op.calls, tables = append(op.calls, call), tables+1
		}
		return op
	}
	for _, route := range []string{"GET /home", "GET /item", "POST /order", "GET /account"}[:2+in.random.IntN(3)] {
		routes = append(routes, grow(EntryService, route, 0))
	}
	return routes
}

// choose places the fault on an operation that every request of some route reaches.
func (in *Incident) choose(routes []*operation) {
	in.victim = routes[in.random.IntN(len(routes))].calls[0]
	for len(in.victim.calls) > 0 && (in.Fault == NPlusOne || in.random.IntN(2) == 0) {
		next := in.victim.calls[0]
		if next.database != "" && (in.Fault == Refusals || in.Fault == SlowValue || in.Fault == FailingValue) {
			break
		}
		in.victim = next
	}
	in.Service, in.Operation = in.victim.service, in.victim.name
	in.delayMs, in.repeats, in.strayErr, in.share = in.between(60, 600), 10+in.random.IntN(30), in.between(0.0001, 0.002), in.between(0.15, 0.9)
	switch in.Fault {
	case SlowSometimes:
		in.share, in.delayMs = in.between(0.05, 0.4), in.between(200, 1500)
	case SlowOperation, SlowValue, NPlusOne:
		in.share = 1
	}
	if in.Fault == SlowValue || in.Fault == FailingValue {
		choice := [][2]string{{otlp.KeyVersion, "1.5.0"}, {"host.name", in.Service + "-" + fmt.Sprint(in.random.IntN(6))}, {"customer.id", "customer-0"}}[in.random.IntN(3)]
		in.Attribute, in.Value, in.share = choice[0], choice[1], max(in.share, 0.5)
	}
}

// process picks one of a service's six hosts. Two of them run a newer version.
func (in *Incident) process(service string) *otlp.Scope {
	number := in.random.IntN(6)
	host := fmt.Sprintf("%s-%d", service, number)
	if in.scopes[host] == nil {
		in.scopes[host] = otlp.NewScope(otlp.String(otlp.KeyService, service), otlp.String("host.name", host),
			otlp.String(otlp.KeyVersion, []string{"1.5.0", "1.4.2", "1.4.2"}[number/2]), otlp.String("cloud.availability_zone", []string{"a", "b"}[number%2]))
	}
	return in.scopes[host]
}

func (in *Incident) begin(scope *otlp.Scope, name string, kind otlp.Kind, parent otlp.SpanID, at uint64, attributes ...otlp.Attribute) otlp.Span {
	return otlp.Span{Scope: scope, TraceID: in.id, ID: otlp.SpanID(in.random.Uint64() | 1), ParentID: parent, Name: []byte(name), Kind: kind, Start: at, Attributes: attributes}
}

func (in *Incident) finish(span otlp.Span, end uint64, failed bool) (uint64, bool) {
	if span.End = end; failed {
		span.Status, span.StatusMessage = otlp.StatusError, []byte("unavailable")
	}
	in.spans = append(in.spans, span)
	return end, failed
}

// work returns when an operation's own work ends, and whether it failed.
func (in *Incident) work(op *operation, span *otlp.Span, at uint64, doomed bool) (uint64, bool) {
	ms, failed := op.ownMs*math.Exp(op.sigma*in.random.NormFloat64()), doomed || in.random.Float64() < in.strayErr
	if in.random.IntN(1000) == 0 {
		ms += in.between(50, 500)
	}
	hasValue := in.Attribute == "" || in.Value == in.customer || span.Lookup(in.Attribute).Text() == in.Value
	if in.active && op == in.victim && hasValue && in.random.Float64() < in.share {
		switch in.Fault {
		case SlowOperation, SlowSometimes, SlowValue:
			ms += in.delayMs * in.between(0.7, 1.4)
		case Errors, FailingValue:
			failed = true
		}
	}
	return at + uint64(ms*1e6), failed
}

func (in *Incident) serve(op *operation, parent otlp.SpanID, at uint64, doomed bool) (end uint64, failed bool) {
	span := in.begin(in.process(op.service), op.name, otlp.KindServer, parent, at, otlp.String("request.id", fmt.Sprint(in.random.Uint32())))
	if parent == 0 {
		span.Attributes = append(span.Attributes, otlp.String("customer.id", in.customer), otlp.String("device", []string{"phone", "desktop", "tablet"}[in.random.IntN(3)]))
	}
	if in.Fault == Refusals && in.active && op == in.victim && in.random.Float64() < in.share {
		span.Attributes = append(span.Attributes, otlp.String(otlp.KeyRefused, "limit"))
		return in.finish(span, at+20_000, true)
	}
	end, failed = in.work(op, &span, at, doomed)
	for fork, i := end, 0; i < len(op.calls) && (!failed || op.parallel && i > 0); i++ {
		if in.random.Float64() >= op.calls[i].chance {
			continue
		}
		if !op.parallel {
			fork = end
		}
		done, callFailed := in.call(op.calls[i], &span, fork+30_000)
		end, failed = max(end, done), failed || callFailed
	}
	return in.finish(span, end+50_000, failed)
}

func (in *Incident) call(op *operation, from *otlp.Span, at uint64) (end uint64, failed bool) {
	times, storm := 1, false
	if in.active && op == in.victim && in.random.Float64() < in.share {
		switch in.Fault {
		case NPlusOne:
			times = in.repeats + in.random.IntN(5)
		case RetryStorm:
			times, storm = 3+in.repeats%4, true
		}
	}
	for i := range times {
		doomed := storm && (i < times-1 || in.repeats%2 == 0)
		if op.database != "" {
			span := in.begin(from.Scope, op.name, otlp.KindClient, from.ID, at, otlp.String("db.system.name", op.database))
			end, failed = in.work(op, &span, at, doomed)
			end, failed = in.finish(span, end, failed)
		} else {
			span := in.begin(from.Scope, op.name, otlp.KindClient, from.ID, at, otlp.String("server.address", op.service))
			end, failed = in.serve(op, span.ID, at+100_000, doomed)
			end, failed = in.finish(span, end+100_000, failed)
		}
		at = end + 20_000
	}
	return end, failed
}
