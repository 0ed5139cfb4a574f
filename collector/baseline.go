package collector

import (
	"math"
	"time"
)

const (
	// An operation is rare while it has had fewer spans than this, lately.
	rareSpans = 10
	// baselineHalfLife is how fast an operation's past stops counting.
	baselineHalfLife = 10 * time.Minute
	// Until an operation has this many spans, only a second or more is slow for it.
	baselineSpans = 30
	// Nothing under a millisecond is slow.
	shortestSlow = time.Millisecond

	// Durations are counted in buckets from 2^10 ns to 2^42 ns, four to a doubling.
	bucketsPerDoubling = 4
	lowestDoubling     = 10
	baselineBuckets    = 32 * bucketsPerDoubling
)

// baseline knows what is usual for one operation.
type baseline struct {
	counts     [baselineBuckets]float32
	total      float32
	sinceTuned float32
	slow       time.Duration
	decayed    time.Time
}

func newBaseline(now time.Time) *baseline { return &baseline{slow: time.Second, decayed: now} }

// observe judges a span against those before it, and then counts it.
func (b *baseline) observe(now time.Time, duration time.Duration) (rare, slow bool) {
	if elapsed := now.Sub(b.decayed); elapsed >= time.Minute {
		share := float32(math.Exp2(-float64(elapsed) / float64(baselineHalfLife)))
		for i := range b.counts {
			b.counts[i] *= share
		}
		b.total, b.decayed = b.total*share, now
	}
	rare, slow = b.total < rareSpans, duration > b.slow

	// A float's exponent and first two bits are a logarithm that is good enough here.
	bucket := int(math.Float64bits(float64(duration))>>50) - (1023+lowestDoubling)*bucketsPerDoubling
	b.counts[min(max(bucket, 0), baselineBuckets-1)]++
	b.total++
	if b.sinceTuned++; b.total >= baselineSpans && b.sinceTuned >= min(b.total/8, 256) {
		b.tune()
	}
	return rare, slow
}

// tune calls a span slow above the 99th percentile, if that is twice the median. Ten times
// the median is always slow, so that slow spans are still kept once they are over 1% of all.
func (b *baseline) tune() {
	median := b.quantile(0.5)
	b.slow, b.sinceTuned = max(min(max(b.quantile(0.99), 2*median), 10*median), shortestSlow), 0
}

// quantile returns the upper bound of the bucket that holds q.
func (b *baseline) quantile(q float32) time.Duration {
	rank, bucket := q*b.total, 0
	for ; bucket < baselineBuckets-1 && rank > b.counts[bucket]; bucket++ {
		rank -= b.counts[bucket]
	}
	return time.Duration(math.Float64frombits(uint64(bucket+1+(1023+lowestDoubling)*bucketsPerDoubling) << 50))
}
