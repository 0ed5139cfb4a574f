package feedback

import (
	"math"
	"time"
)

// A resource whose demand has fitted its allowance for this long is released.
const releaseTicks = 5

type resourceID struct {
	name       string
	dependency bool // it is known only through its callers
}

// resource is a service or dependency with a capacity. Work is measured in
// seconds of unqueued time per second, which is the number of busy workers.
type resource struct {
	resourceID
	usedAt      time.Time
	meters      []*meter
	callersShed float64

	now, before reading
	calmTicks   int // in which it has shown its latency without a queue
	slowTicks   int // in a row, slow but coping

	held       bool    // its load is being limited
	capacity   float64 // the work that it did when last saturated
	allowance  float64 // the work that leases admit
	highest    float64 // the most work that it has done lately
	step       float64 // the next increase, as a share of the allowance
	settling   int     // ticks until the reports show the last change
	backlog    float64 // work that is queued, while it is being drained
	blindTicks int     // in which calls timed out though the backlog should be gone
	idleTicks  int     // in a row, in which its demand fitted its allowance
	evidence   reading
	since      time.Time

	demand     float64 // the work that it would get with no leases
	left       float64 // of the allowance, while allocating
	binding    bool
	claims     int
	selective  bool // it matters which requests are refused
	onlyAtDoor bool // all its load enters at the resource itself
}

// reading is what a resource's meters say in one tick.
type reading struct {
	offered, served float64 // calls a second
	work            float64
	usual, wait     float64 // mean seconds without a queue, and on top of that
	shed, abandoned float64 // as shares
	inFlight        float64
	example         string
	protected       bool // adaptive limiters with enough traffic to go by stand in front of it
}

func (r reading) slow() bool { return r.wait > max(r.usual, 0.02) }

// measure reads the meters, and learns their costs when it can.
func (r *resource) measure() {
	var now reading
	var timed, seconds, usual, shed, abandoned, busiest float64
	for _, m := range r.meters {
		if m.cost.weight == 0 {
			m.cost = average{m.OwnSeconds, m.timed()}
		}
		served := m.Succeeded + m.Failed + m.Below
		if r.dependency { // the peer itself refused these
			served, shed = served-m.Below, shed+m.Below
		}
		if m.secondhand {
			continue
		}
		now.protected = now.protected || !r.dependency || len(m.arrivals) > 0 || !m.enforcing
		now.offered += m.offered()
		now.served += served
		now.work += served * m.cost.value()
		now.inFlight += m.inFlight
		timed, seconds, usual = timed+m.timed(), seconds+m.OwnSeconds, usual+m.timed()*m.cost.value()
		shed, abandoned = shed+m.Shed, abandoned+m.Abandoned
		if m.OwnSeconds >= busiest && m.example != "" {
			busiest, now.example = m.OwnSeconds, m.example
		}
	}
	now.usual, now.wait = ratio(usual, timed), ratio(seconds-usual, timed)
	if now.wait > now.usual/4 { // otherwise the callers are shedding for something further down
		shed, now.offered = shed+r.callersShed, now.offered+r.callersShed
	}
	// One or two losses are no pattern.
	now.shed, now.abandoned = ratio(max(shed-2, 0), now.offered), ratio(max(abandoned-2, 0), timed)
	r.before, r.now = r.now, now
	r.highest = max(now.work, 0.995*r.highest)
	r.learnCosts()
}

func (r *resource) learnCosts() {
	coping := !r.held && r.now.shed == 0 && r.now.abandoned < 0.05
	calm := coping && r.now.wait < r.now.usual/4+0.001
	if r.slowTicks++; !coping || calm || r.growing() {
		r.slowTicks = 0
	}
	if calm && r.now.served > 0 {
		r.calmTicks++
	}
	// A queue delays all callers alike. What one has on top of the least delay is its own cost.
	queue := r.now.wait
	for _, m := range r.meters {
		if m.timed() >= 20 {
			queue = min(queue, m.OwnSeconds/m.timed()-m.cost.value())
		}
	}
	for _, m := range r.meters {
		took := ratio(m.OwnSeconds, m.timed())
		if m.dearerTicks++; m.timed() < 1.5 || m.Abandoned > 0 || took-2*queue < 2*m.cost.value() {
			m.dearerTicks = 0
		}
		switch {
		case m.timed() == 0:
		case r.slowTicks >= 5: // slower, but not full
			m.cost = average{m.OwnSeconds, m.timed()}
		case calm:
			m.cost.add(m.OwnSeconds, m.timed(), 0.95)
		case m.timed() >= 20 && took < 0.7*m.cost.value():
			r.reprice(m, took)
		case m.dearerTicks >= 3:
			r.reprice(m, took-max(queue, 0))
		}
	}
}

// reprice changes a meter's cost, and with it the unit that the resource's figures are in.
func (r *resource) reprice(m *meter, cost float64) {
	scale := 1 + ratio((m.Succeeded+m.Failed+m.Below)*(cost-m.cost.value()), r.now.work)
	m.cost = average{cost * m.timed(), m.timed()}
	if scale > 0 {
		r.now.work, r.capacity, r.allowance, r.highest = r.now.work*scale, r.capacity*scale, r.allowance*scale, r.highest*scale
	}
}

// growing reports whether a queue is building. One jump is not enough, unless the
// resource is known to be near its capacity: that is also how a slowdown looks.
func (r *resource) growing() bool {
	now, before := r.now, r.before
	grew := now.inFlight > 1.3*before.inFlight+4*math.Sqrt(before.inFlight)+8
	if r.held {
		return now.slow() && (grew || now.wait > 1.5*before.wait && now.wait > 0.05)
	}
	return now.slow() && grew && (before.slow() || now.offered > 1.2*before.offered)
}

func (r *resource) saturated() bool {
	return r.now.shed > 0.02 || r.now.abandoned > 0.05 && (r.now.slow() || r.calmTicks == 0) || r.growing()
}

// steer sets the allowance for the next interval.
func (r *resource) steer() {
	if len(r.meters) == 0 {
		return
	}
	saturated := r.saturated()
	// While another bottleneck holds its load back, it must be remembered for when that one lets go.
	if r.idleTicks++; saturated || r.binding || r.demand > r.allowance {
		r.idleTicks = 0
	}
	switch {
	case !r.now.protected && (saturated || r.backlog > 0):
		r.drain()
	case r.settling > 0:
		// The reports do not show the last change in full, so less work proves nothing.
		r.settling--
		if r.now.work > r.capacity && saturated {
			r.capacity = r.now.work
			r.allowance = max(r.allowance, r.share())
		}
	case saturated:
		r.holdBack()
	case r.held && r.binding:
		r.letGrow()
	case r.idleTicks >= releaseTicks:
		r.held, r.backlog = false, 0
	}
}

// hold starts limiting the resource, and reports whether that is new.
func (r *resource) hold() bool {
	if r.held {
		return false
	}
	r.held, r.since, r.allowance, r.evidence = true, r.usedAt, math.Inf(1), r.now
	return true
}

// share is the allowance of a saturated resource that limiters protect.
func (r *resource) share() float64 {
	if r.selective {
		return 1.02 * r.capacity
	}
	// Any request may as well be refused, so leave the fast limiter a surplus, and
	// the load that it carried lately: it sees a recovery seconds sooner.
	return max(1.25*r.capacity, r.highest)
}

// holdBack measures the capacity of a saturated resource that limiters protect.
func (r *resource) holdBack() {
	now, first, known := r.now, r.hold(), r.capacity
	if r.evidence, r.step = now, 0; first {
		known = r.highest
	}
	switch {
	case first && !r.before.slow(): // the overload began in mid-report
		r.capacity = now.work + max(now.work-r.before.work, 0)/2
	case first:
		r.capacity = now.work
	case now.shed > 0 && now.wait < 0.3*now.usual && now.work > 0.5*r.capacity:
		// Refusals with no queue come from a limiter that has cut too far, and will soon grow.
		r.capacity = max(r.capacity, now.work*(1+min(now.shed, 0.2)))
	case now.work > 0.75*r.capacity:
		r.capacity = max(now.work, 0.7*r.capacity+0.3*now.work)
	case now.abandoned > 0.3: // work that nobody waits for goes uncounted, so there is no estimate
		r.capacity = max(now.work, r.capacity/2)
	default:
		r.capacity = now.work
	}
	if first && now.abandoned > 0.1 { // some of those calls took a worker's time
		r.capacity = max(r.capacity, now.work/(1-min(now.abandoned, 0.4)), r.before.work/2)
	}
	if now.shed < 0.3 && now.abandoned < 0.3 { // a few losses in a lull do not show that it can do so much less
		r.capacity = max(r.capacity, min(0.7*r.highest, known))
	}
	r.capacity = max(r.capacity, r.demand/200)
	was := r.allowance
	switch r.allowance = r.share(); {
	case r.calmTicks == 0: // its costs may be mostly queue; half the load will show them
		r.allowance, r.calmTicks = r.capacity/2, 1
	case now.shed == 0 && !first: // no limiter is refusing, so the leases must drain the queue
		r.allowance = r.capacity * (1 - min(now.wait/2, 0.3))
	}
	if r.allowance < 0.95*was {
		r.settling = 1
	}
}

// drain steers a resource whose callers are each too small to limit themselves.
// Its queue grows unchecked until leases arrive, and is invisible once every call
// times out, so the backlog is reckoned from what was sent and paid off by leases.
func (r *resource) drain() {
	now, first := r.now, r.hold()
	sent := now.offered * now.usual
	if first || r.backlog == 0 {
		r.evidence = now
	}
	if now.abandoned < 0.3 {
		switch {
		case r.backlog > 0:
			r.capacity = max(r.capacity, now.work)
		case now.slow():
			r.capacity = now.work
		}
		r.capacity, r.blindTicks = max(r.capacity, r.demand/200), 0
		r.backlog = now.wait*r.capacity + (sent-r.capacity)/2
	} else {
		if first {
			r.capacity = max(now.work, 0.8*r.highest, r.demand/200)
			r.backlog = now.wait * r.capacity
		}
		r.capacity = max(r.capacity, now.work)
		if r.backlog += sent - r.capacity; r.backlog <= 0 {
			r.backlog = 1e-9
			if r.blindTicks++; r.blindTicks > 2 { // it should have drained by now, so the estimate is too high
				r.capacity, r.backlog, r.blindTicks = max(r.capacity/2, r.demand/200), r.capacity, 0
			}
		}
	}
	// The last allowance is not in the reports yet.
	owed := max(r.backlog+min(r.allowance, r.demand)-r.capacity, 0)
	r.allowance = max(0.97*r.capacity-owed, 0.1*r.capacity)
	if now.abandoned < 0.05 && owed < 0.05*r.capacity {
		r.backlog = 0
	} else {
		r.backlog = max(r.backlog, 1e-9)
	}
	r.settling, r.step = 1, 0
}

// letGrow raises the allowance by as much as the wait shows to be safe. A pool of
// n busy workers that has no queue at all has at least √n to spare. Each such
// step doubles the next, which is slow start.
func (r *resource) letGrow() {
	now := r.now
	r.capacity = max(r.capacity, now.work)
	boldness := 1.0
	if now.protected {
		boldness = 2
	}
	switch queue := ratio(now.wait, now.usual); {
	case now.offered*now.usual < 0.6*r.allowance: // it has not been tried at this allowance yet
		r.allowance *= 1.03
	case now.protected && !r.selective && now.shed == 0:
		r.allowance *= 2
	case queue < 0.05:
		r.step = min(max(2*r.step, 1/math.Sqrt(now.work+1)), 1)
		r.allowance, r.settling = r.allowance*(1+r.step), 1
	case now.shed > 0.01:
	case queue < 0.15:
		r.allowance, r.step = r.allowance*1.06, 0
	case queue < 0.4:
		r.allowance, r.step = r.allowance*(1+0.025*boldness), 0
	case queue < 1.5:
		r.allowance, r.step = r.allowance*(1+0.01*boldness), 0
	case math.Abs(now.wait-r.before.wait) < 0.1*now.wait: // slower than it was, but steady
		r.allowance *= 1.03
	}
}
