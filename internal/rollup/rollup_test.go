package rollup

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMergedQuantilesAreNearTheNearestRank(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		var merged Rollup
		var values []float64
		for range 1 + random.IntN(8) {
			var part Rollup
			centre, spread := 8*random.NormFloat64(), 3*random.Float64()
			for range 1 + random.IntN(300) {
				value := math.Exp(centre+spread*random.NormFloat64()) * float64(min(random.IntN(50), 1))
				part.Observe(random.Int64N(1000), value, 1)
				values = append(values, value)
			}
			merged.Add(&part)
		}
		slices.Sort(values)
		if merged.Count != float64(len(values)) || merged.Min != values[0] || merged.Max != slices.Max(values) {
			t.Fatalf("got %v values from %v to %v", merged.Count, merged.Min, merged.Max)
		}
		for percent := 1; percent <= 100; percent++ {
			want := values[(percent*len(values)+99)/100-1]
			if got := merged.Quantile(float64(percent) / 100); math.Abs(got-want) > 0.003*want {
				t.Fatalf("p%d is %v, want %v", percent, got, want)
			}
		}
	}
}

func TestScalesMergeAtTheLower(t *testing.T) {
	var fine Rollup
	fine.Observe(0, 3, 1)
	coarse := Rollup{Count: 2, Min: 5, Max: 7, Histogram: Histogram{Scale: 0, Count: 2, Positive: Buckets{Offset: 2, Counts: []float64{2}}}}
	for _, order := range [][]*Rollup{{&fine, &coarse}, {&coarse, &fine}} {
		var merged Rollup
		merged.Add(order[0])
		merged.Add(order[1])
		if h := merged.Histogram; h.Scale != 0 || h.Positive.Offset != 1 || !slices.Equal(h.Positive.Counts, []float64{1, 2}) {
			t.Errorf("got %+v", h)
		}
	}
}

func FuzzMerge(f *testing.F) {
	var r Rollup
	r.Observe(5, 0.25, 1.5)
	r.Observe(9, 0.26, 1)
	f.Add([]byte(r.Append(nil)))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var sum Rollup
		sum.Observe(0, 1, 1)
		if sum.Merge(encoded, 1) == nil && max(len(sum.Histogram.Positive.Counts), len(sum.Histogram.Negative.Counts)) > maxBuckets {
			t.Error("a merge passed the bound on buckets")
		}
	})
}
