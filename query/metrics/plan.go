package metrics

import (
	"time"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/store"
)

const (
	// rowBudget is about the most totals that are read for one series. Past it, coarse windows are prorated.
	rowBudget = 2500
	// settling is how long after a coarse window's end its total is trusted to have been written.
	settling = 30 * time.Second
)

// plan says what to read from each tier, the finest first.
type plan [rollup.TierCount]store.Ranges

// planReads covers the time from the first edge to the last with the coarsest windows that
// no edge cuts. So a month costs about as much as an hour: whole days, and a few finer windows at its ends.
func planReads(edges []int64, now time.Time) (p plan) {
	for finest := range rollup.TierCount {
		var rows int
		if p, rows = planDownTo(finest, edges, now); rows <= rowBudget {
			break
		}
	}
	return p
}

// span is a store.Range in Unix milliseconds.
type span struct{ start, end int64 }

func planDownTo(finest int, edges []int64, now time.Time) (p plan, rows int) {
	tiers := rollup.Tiers()
	settled := now.Add(-settling).UnixMilli()
	first, last := edges[0], edges[len(edges)-1]
	todo := []span{{first, last}}
	for t := len(tiers) - 1; t >= 0; t-- {
		width := tiers[t].Width
		read := func(s span) {
			if s.start < s.end {
				p[t] = p[t].Extend(time.UnixMilli(s.start), time.UnixMilli(s.end))
			}
			// The coarsest tier is read whatever the plan, and over all time it is nearly empty.
			if t < len(tiers)-1 {
				rows += int(max(min(s.end, settled)-s.start, 0) / width.Milliseconds())
			}
		}
		var finer []span
		// descend leaves a stretch to the next tier. Where that may have expired, both are read in full, to be compared.
		descend := func(s span) {
			if keep := tiers[t-1].Keep; keep > 0 && s.start < now.Add(-keep).UnixMilli() {
				read(s)
			} else {
				s = span{max(s.start, first), min(s.end, last)}
			}
			if n := len(finer); n > 0 && finer[n-1].end >= s.start {
				finer[n-1].end = s.end
			} else {
				finer = append(finer, s)
			}
		}
		cuts := edges
		for _, s := range todo {
			s = span{rollup.Floor(s.start, width), rollup.Floor(s.end-1, width) + width.Milliseconds()}
			open := s.end
			if t > 0 {
				open = min(max(rollup.Floor(settled, width), s.start), s.end)
			}
			for ; t > finest && len(cuts) > 0 && cuts[0] < open; cuts = cuts[1:] {
				if window := rollup.Floor(cuts[0], width); window != cuts[0] && window >= s.start {
					read(span{s.start, window})
					s.start = window + width.Milliseconds()
					descend(span{window, s.start})
				}
			}
			read(span{s.start, open})
			if open < s.end {
				descend(span{open, s.end})
			}
		}
		todo = finer
	}
	return p, rows
}
