package collector

import (
	"math"
	"time"

	"github.com/vagus/vagus/internal/sampling"
)

// budgetMemory is how fast a budget forgets. A quiet budget lets through this long's worth
// at once, which suits SDKs that send a batch every 5 s.
const budgetMemory = 10 * time.Second

// budget sets a threshold that keeps about perSecond traces a second. It estimates how many are
// offered from those that it keeps and their weights, so it needs to know nothing of the others.
type budget struct {
	perSecond float64
	offered   float64 // decaying
	at        time.Time
	threshold sampling.Threshold
}

// advance lets the estimate decay up to now.
func (b *budget) advance(now time.Time) {
	if elapsed := now.Sub(b.at); elapsed > 0 {
		b.offered *= math.Exp(-float64(elapsed) / float64(budgetMemory))
		b.at = now
		b.retune()
	}
}

// spend notes a trace that was kept at a threshold.
func (b *budget) spend(threshold sampling.Threshold) {
	b.offered += threshold.Weight()
	b.retune()
}

// retune moves in steps of a quarter of a doubling, so that neighbouring traces share a verdict.
func (b *budget) retune() {
	b.threshold = 0
	if excess := b.offered / (b.perSecond * budgetMemory.Seconds()); excess > 1 {
		b.threshold = sampling.ThresholdFor(math.Exp2(-math.Round(4*math.Log2(excess)) / 4))
	}
}

// thresholdHistory remembers the highest ordinary threshold of each recent stretch of time.
type thresholdHistory struct {
	// steps fall in threshold as they rise in time: one that a later and higher one covers is of no more use.
	steps []thresholdStep
}

type thresholdStep struct {
	until     int64 // Unix seconds
	threshold sampling.Threshold
}

func (h *thresholdHistory) note(now time.Time, threshold sampling.Threshold) {
	for len(h.steps) > 0 && h.steps[len(h.steps)-1].threshold <= threshold {
		h.steps = h.steps[:len(h.steps)-1]
	}
	for len(h.steps) > 0 && now.Sub(time.Unix(h.steps[0].until, 0)) > verdictMemory {
		h.steps = h.steps[1:]
	}
	h.steps = append(h.steps, thresholdStep{now.Unix(), threshold})
}

// highestSince returns the highest threshold that has been in force since a Unix second.
func (h *thresholdHistory) highestSince(second int64) sampling.Threshold {
	for _, step := range h.steps {
		if step.until >= second {
			return step.threshold
		}
	}
	return 0
}
