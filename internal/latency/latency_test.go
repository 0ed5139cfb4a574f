package latency

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQuantilesAreWithinHalfABucket(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var h Histogram
	all := make([]time.Duration, 10_000)
	for i := range all {
		all[i] = time.Duration(2e3 * math.Pow(1e8, random.Float64()))
		if b := Bucket(all[i]); all[i] < Lower(b) || all[i] >= Lower(b+1) {
			t.Fatalf("%v is not in bucket %d", all[i], b)
		}
		h.Add(all[i])
	}
	slices.Sort(all)
	counts := h.Drain()
	for _, q := range []float64{0.01, 0.5, 0.9, 0.99, 1} {
		if got, want := counts.Quantile(q), all[int(q*10_000)-1]; math.Abs(float64(got-want)) > 0.0625*float64(want) {
			t.Errorf("q%v is %v, want %v", q, got, want)
		}
	}
	if empty := h.Read(); empty.Total() != 0 || Bucket(-1) != 0 || Bucket(math.MaxInt64) != Buckets-1 {
		t.Error("draining or the edges are wrong")
	}
}
