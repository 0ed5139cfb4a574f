// Package feedback is the slow control loop. From the reports of a tenant's
// instances it finds the bottlenecks, works out which entry routes reach them at
// what cost, and grants rates so that excess load is refused at the door. It
// also keeps the policy that people set. docs/feedback.md has the rules.
package feedback

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json" // over twice as fast as encoding/json, on most of the controller's work

	"github.com/vagus/vagus/internal/latency"
	"github.com/vagus/vagus/internal/steer"
)

const (
	maxInstances    = 20_000
	maxEnvironments = 100
	maxMeters       = 100_000

	// A report that took longer to come, or came longer ago, says nothing about now.
	maxTransit  = 2 * time.Second
	liveFor     = 3500 * time.Millisecond
	listedFor   = time.Minute
	suspectFor  = 30 * time.Second
	fewestFleet = 5
)

// Controller decides for one tenant. It reads no clock and starts no goroutine.
// It is safe for concurrent use.
type Controller struct {
	mu           sync.Mutex
	environments map[string]*environment
	instances    int
}

// environment is a fleet that shares no state with any other.
type environment struct {
	name      string
	instances map[string]*instance
	meters    map[meterID]*meter
	resources map[resourceID]*resource
	peers     map[string]*peer

	suspectUntil time.Time
	plan         *EnvironmentPlan
}

type instance struct {
	report *steer.Report
	seen   time.Time
	timely bool // the report can be acted on
	unread bool // its latencies have not been pooled
}

// NewController returns a controller that knows nothing yet.
func NewController() *Controller {
	return &Controller{environments: map[string]*environment{}}
}

// DecodeReport reads a report from outside, or names what is wrong with it.
func DecodeReport(text []byte) (*steer.Report, error) {
	report := &steer.Report{}
	if err := json.Unmarshal(text, report); err != nil {
		return nil, err
	}
	return report, checkReport(report)
}

func checkReport(report *steer.Report) error {
	switch {
	case report.ID == "" || report.Service == "":
		return errors.New("a report needs an id and a service")
	case max(len(report.ID), len(report.Service), len(report.Environment), len(report.Zone), len(report.Version)) > steer.MaxNameBytes:
		return fmt.Errorf("a name is longer than %d bytes", steer.MaxNameBytes)
	case report.Seconds < 0:
		return errors.New("seconds must not be negative")
	case len(report.Flows) > steer.MaxFlows || len(report.Latencies) > steer.MaxFlows:
		return fmt.Errorf("a report may have %d flows", steer.MaxFlows)
	}
	for i := range report.Flows {
		f := &report.Flows[i]
		numbers := []float64{f.Arrived, f.Throttled, f.Shed, f.Barred, f.Succeeded, f.Failed, f.Abandoned, f.Below, f.OwnSeconds, f.TotalSeconds, float64(f.InFlight)}
		if slices.ContainsFunc(numbers, implausible) || !f.Priority.Valid() {
			return fmt.Errorf("flow %d: a count or the priority is out of range", i+1)
		}
		if max(len(f.Peer), len(f.Door), len(f.PeerService), len(f.Example)) > steer.MaxNameBytes {
			return fmt.Errorf("flow %d: a name is longer than %d bytes", i+1, steer.MaxNameBytes)
		}
	}
	for _, buckets := range report.Latencies {
		for bucket, count := range buckets {
			if bucket < 0 || bucket >= latency.Buckets || count > 1e12 {
				return errors.New("latencies: a bucket is out of range")
			}
		}
	}
	return nil
}

// implausible keeps out numbers whose ratios could overflow.
func implausible(n float64) bool { return n != 0 && (n < 1e-10 || n > 1e12) }

// Observe takes a report that is valid and arrived at now. It keeps the report.
func (c *Controller) Observe(report *steer.Report, now time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	env := c.environments[report.Environment]
	if env == nil {
		if len(c.environments) >= maxEnvironments {
			return fmt.Errorf("a tenant may have %d environments", maxEnvironments)
		}
		env = &environment{
			name: report.Environment, instances: map[string]*instance{},
			meters: map[meterID]*meter{}, resources: map[resourceID]*resource{}, peers: map[string]*peer{},
		}
		c.environments[report.Environment] = env
	}
	id := report.Service + "\x00" + report.ID
	known := env.instances[id]
	if known == nil {
		if c.instances >= maxInstances {
			return fmt.Errorf("a tenant may have %d instances", maxInstances)
		}
		known = &instance{}
		env.instances[id] = known
		c.instances++
	}
	timely := now.UnixMilli()-report.Clock <= maxTransit.Milliseconds() && report.Seconds >= 0.2 && report.Seconds <= liveFor.Seconds()
	*known = instance{report: report, seen: now, timely: timely, unread: true}
	return nil
}

// Decide makes the plan for the next interval. Call it every steer.Interval.
func (c *Controller) Decide(now time.Time) *Plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	plan := &Plan{Made: now, Environments: map[string]*EnvironmentPlan{}}
	c.instances = 0
	for name, env := range c.environments {
		maps.DeleteFunc(env.instances, func(_ string, i *instance) bool { return i.report.Leaving || now.Sub(i.seen) > listedFor })
		if c.instances += len(env.instances); len(env.instances) == 0 {
			delete(c.environments, name)
			continue
		}
		plan.Environments[name] = env.decide(now)
	}
	return plan
}

func (e *environment) decide(now time.Time) *EnvironmentPlan {
	if e.plan != nil && e.suspectsItself(now) {
		held := *e.plan
		held.Suspect = true
		return &held
	}
	flows := e.pool(now)
	for _, f := range flows {
		f.learnVisits()
	}
	for _, r := range e.resources {
		r.measure()
	}
	claims := claimsOf(flows)
	for _, r := range e.resources {
		r.steer()
	}
	allocate(claims)
	e.plan = e.explain(claims, now)
	return e.plan
}

// suspectsItself reports whether so many instances have just gone silent that the
// fault is more likely on the controller's side, and its picture of demand wrong.
func (e *environment) suspectsItself(now time.Time) bool {
	var live, justVanished, vanished float64
	for _, i := range e.instances {
		switch silence := now.Sub(i.seen); {
		case silence <= liveFor:
			live++
		case silence <= 2*liveFor:
			justVanished++
			fallthrough
		default:
			vanished++
		}
	}
	if live+justVanished >= fewestFleet && justVanished > 0.4*(live+justVanished) {
		e.suspectUntil = now.Add(suspectFor)
	}
	return now.Before(e.suspectUntil) && vanished > 0.4*(live+vanished)
}

// Heartbeat is the latest word from an instance.
type Heartbeat struct {
	steer.Instance
	Seen          time.Time `json:"seen"`
	Live          bool      `json:"live"`
	Enforcing     bool      `json:"enforcing"`
	PolicyVersion int64     `json:"policy_version"`
}

// Instances lists the instances heard from in the last minute.
func (c *Controller) Instances(now time.Time) []Heartbeat {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := make([]Heartbeat, 0, c.instances)
	for _, env := range c.environments {
		for _, i := range env.instances {
			list = append(list, Heartbeat{
				Instance: i.report.Instance, Seen: i.seen, Live: now.Sub(i.seen) <= liveFor && !i.report.Leaving,
				Enforcing: i.report.Enforcing, PolicyVersion: i.report.PolicyVersion,
			})
		}
	}
	slices.SortFunc(list, func(a, b Heartbeat) int {
		return cmp.Or(cmp.Compare(a.Environment, b.Environment), cmp.Compare(a.Service, b.Service), cmp.Compare(a.ID, b.ID))
	})
	return list
}
