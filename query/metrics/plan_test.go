package metrics

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/rollup"
)

func rowsOf(p plan) (rows int) {
	for t, ranges := range p {
		for _, r := range ranges {
			rows += int(r.End.Sub(r.Start) / rollup.Tiers()[t].Width)
		}
	}
	return rows
}

func TestAMonthTakesAboutAsFewReadsAsAnHour(t *testing.T) {
	now := time.Date(2027, 3, 9, 14, 27, 43, 0, time.UTC)
	for _, length := range []time.Duration{time.Hour, 30 * 24 * time.Hour} {
		if rows := rowsOf(planReads([]int64{now.Add(-length).UnixMilli(), now.UnixMilli()}, now)); rows > 120 {
			t.Errorf("%v takes %d totals of each series", length, rows)
		}
	}
}

// While every tier is there, each moment is read from just one window, and no edge cuts a coarse one.
func TestPlanCoversEachMomentOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		now := time.UnixMilli(1.8e12 + random.Int64N(1e8))
		edges := make([]int64, 2+random.IntN(6))
		for i := range edges {
			edges[i] = rollup.Floor(now.Add(time.Hour).UnixMilli()-random.Int64N(20*3600e3), rollup.Tiers()[random.IntN(3)].Width)
		}
		slices.Sort(edges)
		p := planReads(edges, now)
		for moment := edges[0]; moment < edges[len(edges)-1]; moment += 10e3 * (1 + random.Int64N(30)) {
			windows := 0
			for tier, ranges := range p {
				width := rollup.Tiers()[tier].Width
				start := rollup.Floor(moment, width)
				for _, r := range ranges {
					if !r.Overlaps(time.UnixMilli(start), time.UnixMilli(start)) {
						continue
					}
					windows++
					end := start + width.Milliseconds()
					if slices.ContainsFunc(edges, func(edge int64) bool { return start < edge && edge < end }) || tier > 0 && end > now.UnixMilli() {
						t.Fatalf("edges %v at %v: a window of %v at %d is cut or still open", edges, now, width, start)
					}
				}
			}
			if windows != 1 {
				t.Fatalf("edges %v at %v: %d is in %d windows", edges, now, moment, windows)
			}
		}
	}
}
