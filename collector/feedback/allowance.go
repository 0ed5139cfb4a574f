package feedback

import "math"

// A resource whose demand has fitted its allowance for this long is released.
const releaseTicks = 5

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
	// A wait that stays put while the load is well below capacity is not a queue.
	if r.steadyTicks++; first || now.abandoned > 0.05 || sent > 0.95*r.capacity || now.wait < 0.9*r.before.wait {
		r.steadyTicks = 0
	}
	if r.steadyTicks >= 3 {
		for _, m := range r.meters {
			if m.timed() > 0 {
				r.reprice(m, m.OwnSeconds/m.timed())
			}
		}
		r.allowance, r.backlog, r.steadyTicks = r.capacity, 0, 0
		return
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
	if now.abandoned < 0.05 && now.wait < max(0.05, now.usual) && owed < 0.05*r.capacity {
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
	case now.protected && math.Abs(now.wait-r.before.wait) < 0.1*now.wait: // slower than it was, but steady
		r.allowance *= 1.03
	}
}
