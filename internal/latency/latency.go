// Package latency is the small, lock-free histogram that guards and the
// controller decide by. Its buckets are at most 12.5% wide: enough to steer by,
// and far cheaper to fill and send than the histograms that Vagus stores.
package latency

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// PerOctave is the number of buckets between a duration and its double.
	PerOctave = 8
	// Buckets is the number of buckets. They span 1 µs to about 4.5 minutes.
	Buckets = 28 * PerOctave

	firstOctave = 10
)

// Bucket returns the index of the bucket that holds d.
func Bucket(d time.Duration) int {
	if d < 1<<firstOctave {
		return 0
	}
	octave := bits.Len64(uint64(d)) - 1
	return min((octave-firstOctave)*PerOctave+int(d>>(octave-3))%PerOctave, Buckets-1)
}

// Lower returns the smallest duration in a bucket.
func Lower(bucket int) time.Duration {
	return time.Duration(PerOctave+bucket%PerOctave) << (firstOctave + bucket/PerOctave - 3)
}

func middle(bucket int) float64 { return float64(Lower(bucket)+Lower(bucket+1)) / 2 }

// Histogram counts durations. The zero value is empty and safe for concurrent use.
type Histogram struct{ buckets [Buckets]atomic.Uint64 }

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) { h.buckets[Bucket(d)].Add(1) }

// Read returns the counts so far.
func (h *Histogram) Read() (c Counts) {
	for i := range c {
		c[i] = h.buckets[i].Load()
	}
	return c
}

// Drain returns the counts so far and empties the histogram.
func (h *Histogram) Drain() (c Counts) {
	for i := range c {
		if h.buckets[i].Load() != 0 {
			c[i] = h.buckets[i].Swap(0)
		}
	}
	return c
}

// Counts is a reading of a Histogram. Its statistics are 0 when it is empty.
type Counts [Buckets]uint64

// Total returns the number of durations.
func (c *Counts) Total() (n uint64) {
	for _, count := range c {
		n += count
	}
	return n
}

// Quantile returns the nearest-rank quantile q, for q in (0, 1].
func (c *Counts) Quantile(q float64) time.Duration {
	rank := uint64(math.Ceil(q * float64(c.Total())))
	var seen uint64
	for i, count := range c {
		if seen += count; count > 0 && seen >= rank {
			return time.Duration(middle(i))
		}
	}
	return 0
}

// Means returns the arithmetic and the geometric mean.
func (c *Counts) Means() (arithmetic, geometric time.Duration) {
	var n, sum, logs float64
	for i, count := range c {
		if count > 0 {
			n += float64(count)
			sum += float64(count) * middle(i)
			logs += float64(count) * math.Log(middle(i))
		}
	}
	if n == 0 {
		return 0, 0
	}
	return time.Duration(sum / n), time.Duration(math.Exp(logs / n))
}
