// Package steer is what the SDK and the controller say to each other: reports,
// advice and policy, and the mark that travels with a request. docs/feedback.md
// describes the exchange.
package steer

import (
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

const (
	// Interval is how often an SDK reports and the controller decides.
	Interval = time.Second
	// LeaseLife is how long advice holds, counted from when its report was sent.
	LeaseLife = 5 * time.Second
	// MaxFlows is the most flows that an instance keeps, and a report may have.
	MaxFlows = 2000
	// MaxNameBytes is the longest name that a report may have.
	MaxNameBytes = 512

	// ReportPath takes a Report and answers with Advice.
	ReportPath = "/api/v1/feedback/report"
	// WatchPath answers with a Policy as soon as its hash differs from the parameter "hash".
	WatchPath = "/api/v1/feedback/watch"
)

// Instance is one process of a service.
type Instance struct {
	ID          string `json:"id"`
	Service     string `json:"service"`
	Environment string `json:"environment,omitempty"`
	Zone        string `json:"zone,omitempty"`
	Version     string `json:"version,omitempty"`
}

// Key names the work that an instance does for one entry route at one priority:
// the requests that it serves, or if Peer is set the calls that it makes to Peer.
type Key struct {
	Entry    ID             `json:"entry"`
	Priority guard.Priority `json:"priority,omitempty"`
	Peer     string         `json:"peer,omitempty"`
}

// Counts is what happened under one Key in an interval. Refusals that were only
// watched are not counted, as those requests ran.
type Counts struct {
	Arrived   float64 `json:"arrived,omitempty"`
	Throttled float64 `json:"throttled,omitempty"` // refused by a lease
	Shed      float64 `json:"shed,omitempty"`      // refused by the adaptive limiter or a bulkhead
	Barred    float64 `json:"barred,omitempty"`    // refused by any other guard

	Succeeded float64 `json:"succeeded,omitempty"`
	Failed    float64 `json:"failed,omitempty"`
	Abandoned float64 `json:"abandoned,omitempty"` // timed out or canceled
	Below     float64 `json:"below,omitempty"`     // lost to a refusal or a timeout further down

	// OwnSeconds and TotalSeconds sum the time of all that ended but Failed,
	// without and with the waits for dependencies.
	OwnSeconds   float64 `json:"own_seconds,omitempty"`
	TotalSeconds float64 `json:"total_seconds,omitempty"`
}

// Add adds other, multiplied by scale.
func (c *Counts) Add(other *Counts, scale float64) {
	c.Arrived += other.Arrived * scale
	c.Throttled += other.Throttled * scale
	c.Shed += other.Shed * scale
	c.Barred += other.Barred * scale
	c.Succeeded += other.Succeeded * scale
	c.Failed += other.Failed * scale
	c.Abandoned += other.Abandoned * scale
	c.Below += other.Below * scale
	c.OwnSeconds += other.OwnSeconds * scale
	c.TotalSeconds += other.TotalSeconds * scale
}

// Flow is one Key's part of a Report.
type Flow struct {
	Key
	Counts
	InFlight int `json:"in_flight,omitempty"`
	// Door is the entry route's name, if this is where its requests come in.
	Door string `json:"door,omitempty"`
	// PeerService is set when Peer is a service that reports this flow itself.
	PeerService string `json:"peer_service,omitempty"`
	// Via is the service that called, if it stands behind a proxy and so cannot
	// tell its own time from the time that it waited here.
	Via ID `json:"via,omitempty"`
	// Example is the trace id of the slowest sampled request.
	Example string `json:"example,omitempty"`
}

// Report is an instance's heartbeat, and all that it saw since the last.
type Report struct {
	Instance
	Seconds   float64 `json:"seconds"`
	Enforcing bool    `json:"enforcing,omitempty"`
	Proxy     bool    `json:"proxy,omitempty"`
	Leaving   bool    `json:"leaving,omitempty"`
	// Clock is the server's clock in Unix milliseconds, as the instance reckons it
	// from the last Advice. It shows how long the report was on its way.
	Clock         int64  `json:"clock,omitempty"`
	PolicyVersion int64  `json:"policy_version,omitempty"`
	PolicyHash    string `json:"policy_hash,omitempty"`
	Flows         []Flow `json:"flows,omitempty"`
	// Latencies has latency.Counts by bucket for each peer with a learned timeout.
	Latencies map[string]map[int]uint64 `json:"latencies,omitempty"`
}

// Lease limits one Key. It has a Rate per second or, for an instance whose
// traffic is too thin for a rate, the Fraction of requests to admit.
type Lease struct {
	Key
	Rate     float64 `json:"rate,omitempty"`
	Fraction float64 `json:"fraction,omitempty"`
}

// The words for a breaker, in advice and in policy.
const (
	BreakerOpen   = "open"
	BreakerClosed = "closed"
	BreakerAuto   = "auto"
)

// PeerAdvice is what the fleet knows of a dependency.
type PeerAdvice struct {
	Breaker string `json:"breaker,omitempty"`
	// Probes is the fraction of calls to let through while Breaker is open.
	Probes     float64 `json:"probes,omitempty"`
	P99Seconds float64 `json:"p99_seconds,omitempty"`
}

// Advice answers a Report, and replaces all earlier advice.
type Advice struct {
	// Epoch rises with each new controller. Advice from an earlier one is refused.
	Epoch  int64                 `json:"epoch"`
	Clock  int64                 `json:"clock"`
	Leases []Lease               `json:"leases,omitempty"`
	Peers  map[string]PeerAdvice `json:"peers,omitempty"`
	// Policy is set when the report's PolicyHash is out of date.
	Policy *Policy `json:"policy,omitempty"`
}
