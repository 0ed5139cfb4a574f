package limit

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	shortestRound = 100 * time.Millisecond
	longestRound  = 5 * time.Second
	enoughSamples = 20
	fewestSamples = 5

	// Waits shorter than these are scheduling noise. Refusing starts only at the
	// larger, which costs nothing: a real overload's queue passes any mark.
	holdingSlack  = float64(5 * time.Millisecond)
	startingSlack = float64(25 * time.Millisecond)

	// A pause disturbs two rounds at most, so it takes three to start refusing.
	roundsToCongest = 3
	roundsToRelax   = 10
	toleratedLoss   = 0.08
	probeInterval   = 8 * time.Second
)

// round is what the limiter saw in about one round trip.
type round struct {
	// level is the geometric mean latency in nanoseconds. Unlike a percentile, it
	// does not jump when the mix of fast and slow routes shifts a little.
	level, p90, p99         float64
	mean                    time.Duration
	loss                    float64 // the share of calls that timed out
	failing, refusing       bool
	throughput, arrivalRate float64
	inFlight, peak          float64
}

// window is the congestion control of an Adaptive, whose lock guards it.
type window struct {
	min, max, initial float64
	limit             float64
	base              round        // latency and loss without a queue
	usual             atomic.Int64 // base.level, for readers without the lock

	congested      bool
	queueingRounds int     // in a row
	plateau        float64 // calls in flight when queueing was confirmed
	quietRounds    int     // in a row, without queueing or refusals
	doubledAt      time.Duration

	threshold float64 // the limit at the last cut; past it, slow start resumes
	beforeCut *round  // set until the effect of a cut has been seen
	settling  bool    // this round still has calls admitted before the cut
	probing   bool    // the cut only checks the baseline
	nextProbe time.Duration
}

func (w *window) set(limit float64) { w.limit = min(max(limit, w.min), w.max) }

// double is slow start: a limit that is reached with no sign of a queue doubles.
func (w *window) double(now time.Duration) {
	if !w.congested && w.queueingRounds < 2 && now >= w.doubledAt {
		w.set(2 * w.limit)
		w.doubledAt = now + shortestRound/2
	}
}

// adjust moves the limit after a round and returns the length of the next.
func (w *window) adjust(r round, now time.Duration) time.Duration {
	switch {
	case w.settling:
		w.settling = false
	case w.base.level == 0 && r.loss < toleratedLoss:
		w.base = r
	case w.congested:
		w.avoidCongestion(r, now)
	default:
		w.watchForCongestion(r, now)
	}
	w.usual.Store(int64(w.base.level))
	if w.settling {
		return min(r.mean+r.mean/4, longestRound)
	}
	if !w.congested { // a growing queue must not slow its own detection
		return min(max(w.base.mean, r.mean/4, shortestRound), longestRound)
	}
	return min(max(r.mean, shortestRound), longestRound)
}

func (w *window) lossy(r round) bool { return r.loss > w.base.loss*1.5+toleratedLoss }

// delayed reports whether the tail has grown, and the bulk of the calls with it.
func (w *window) delayed(r round, slack float64) bool {
	tail := r.p90 > 1.2*w.base.p90 || r.p99 > 1.2*w.base.p99
	return w.base.level > 0 && tail && r.level > w.base.level+max(1.6*w.base.level, slack)
}

func (w *window) watchForCongestion(r round, now time.Duration) {
	if !w.lossy(r) && !w.delayed(r, startingSlack) {
		w.queueingRounds = 0
		if !r.failing {
			w.learn(r, 0.01)
			// Leave room for a second of arrivals, which is what a pause piles up.
			// An unused limit decays, so a quiet spell earns nothing.
			w.set(max(w.initial, 2*r.peak+r.throughput, 0.9*w.limit))
		}
		return
	}
	if w.queueingRounds++; w.queueingRounds < roundsToCongest {
		w.plateau = r.inFlight
		return
	}
	// What is slower but not full holds more calls and then levels off. Only a
	// backlog that keeps growing is overload.
	if w.lossy(r) || r.refusing || r.inFlight > 1.25*w.plateau+4*math.Sqrt(w.plateau)+8 {
		w.congested, w.quietRounds, w.nextProbe = true, 0, now+probeInterval/4
		w.cut(r)
	}
}

func (w *window) avoidCongestion(r round, now time.Duration) {
	before, probing := w.beforeCut, w.probing
	w.beforeCut, w.probing = nil, false
	queueing := w.lossy(r) || w.delayed(r, holdingSlack)
	switch {
	case probing:
		if r.level < 0.7*w.base.level { // the baseline hid a queue, and may still
			w.base, w.nextProbe = r, now
		} else {
			w.set(w.threshold)
			w.threshold *= 2
		}
	case queueing && w.cutInVain(before, r):
		// This is the only way for the baseline to rise during an overload.
		w.base, w.queueingRounds = r, 0
		w.set(max(w.threshold, 2*w.limit))
		w.threshold = 0
	case queueing:
		w.queueingRounds++
		w.quietRounds = 0
		w.cut(r)
	case r.failing: // hold still until there is something to go by
	case !r.refusing:
		w.queueingRounds = 0
		if w.quietRounds++; w.quietRounds >= roundsToRelax {
			w.congested = false
			w.set(max(w.initial, 2*r.peak+r.throughput))
		}
	case before != nil && now >= w.nextProbe:
		// A baseline learned under load includes a queue. A second cut shows it.
		w.cut(r)
		w.probing, w.nextProbe = true, now+probeInterval
	default:
		w.queueingRounds, w.quietRounds = 0, 0
		if r.level < w.base.level {
			w.learn(r, 0.02)
		}
		if w.limit > w.threshold && r.level < 1.25*w.base.level {
			w.set(2 * w.limit)
		} else {
			w.set(w.limit + max(1, math.Sqrt(w.limit)/2))
		}
	}
}

// cutInVain reports whether the last cut cost throughput and bought nothing,
// which shows that the delay or loss is not a queue that this limiter feeds.
func (w *window) cutInVain(before *round, r round) bool {
	if before == nil || r.loss > 0.5 {
		return false
	}
	if w.threshold <= w.min { // there was nothing left to cut
		return !w.lossy(r)
	}
	return r.throughput < 0.7*before.throughput && r.level > 0.8*before.level && (!w.lossy(r) || r.loss > 0.8*before.loss)
}

func (w *window) cut(r round) {
	w.threshold = min(w.limit, max(1.5*r.peak, w.min))
	limit := w.threshold / 2
	// Far above what the throughput needs, halve several times at once: each
	// halving would otherwise wait for a round as long as the queue.
	if needed := r.throughput * (1 - r.loss) * w.base.mean.Seconds(); w.base.mean > 0 {
		for limit > max(4*needed, w.min) {
			limit /= 2
		}
	}
	w.set(limit)
	w.beforeCut, w.settling = &r, true
}

// learn moves the baseline towards r by the given weight, or faster if r is far below it.
func (w *window) learn(r round, weight float64) {
	if r.level < 0.6*w.base.level {
		weight = 0.25
	}
	blend := func(old, latest float64) float64 { return old * math.Pow(latest/old, weight) }
	if w.base.level > 0 && r.level > 0 {
		w.base.level, w.base.p90, w.base.p99 = blend(w.base.level, r.level), blend(w.base.p90, r.p90), blend(w.base.p99, r.p99)
		w.base.mean += time.Duration(weight * float64(r.mean-w.base.mean))
		w.base.loss += weight * (min(r.loss, w.base.loss) - w.base.loss)
	}
}
