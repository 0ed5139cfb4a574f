package why

import (
	"cmp"
	"math"
	"slices"
)

// surprising is how many standard errors a difference must be. It is high because each
// answer tries thousands of sites, values and moments, and must stay quiet when all is well.
const surprising = 5

// notable does for failures and repeats, of which few kinds are ever tried.
const notable = 4

// point is a value that stands for weight requests.
type point struct{ value, weight float64 }

// tally is the weighted moments of some values.
type tally struct {
	count                                int
	weight, squaredWeights, sum, squares float64
}

func (t *tally) add(value, weight float64) {
	t.count++
	t.weight += weight
	t.squaredWeights += weight * weight
	t.sum += weight * value
	t.squares += weight * value * value
}

func tallyOf(points []point) (t tally) {
	for _, p := range points {
		t.add(p.value, p.weight)
	}
	return t
}

func (t tally) without(part tally) tally {
	return tally{t.count - part.count, t.weight - part.weight, t.squaredWeights - part.squaredWeights, t.sum - part.sum, t.squares - part.squares}
}

func (t tally) mean() float64 {
	if t.count == 0 {
		return 0
	}
	return t.sum / t.weight
}

func (t tally) variance() float64 { return max(t.squares/t.weight-t.mean()*t.mean(), 1e-12) }

// size is how many values of equal weight would tell as much (Kish's effective sample size).
func (t tally) size() float64 { return min(t.weight*t.weight/t.squaredWeights, float64(t.count)) }

// atLeast is a share that the true one, for values of 0 or 1, very likely reaches (Wilson's bound).
func (t tally) atLeast() float64 {
	const z = 2.5
	p, n := t.mean(), t.size()
	return (p + z*z/(2*n) - z*math.Sqrt(max(p*(1-p), 0)/n+z*z/(4*n*n))) / (1 + z*z/n)
}

// contrast says by how many standard errors a part's mean is above that of the rest of a whole.
type contrast func(part, whole tally) float64

// pooled grows with the share of all variation that belonging to the part explains.
func pooled(part, whole tally) float64 {
	rest := whole.without(part)
	return (part.mean() - rest.mean()) / math.Sqrt(whole.variance()*(1/part.size()+1/rest.size()))
}

// ofMeans is the more cautious of pooled and Welch's test, so that a few outliers prove nothing.
func ofMeans(part, whole tally) float64 {
	rest := whole.without(part)
	if min(part.count, rest.count) < 5 {
		return 0
	}
	return min(pooled(part, whole), (part.mean()-rest.mean())/math.Sqrt(part.variance()/part.size()+rest.variance()/rest.size()))
}

// ofShares is for values of 0 or 1. It is the likelihood-ratio test, which holds for rare events too.
func ofShares(part, whole tally) float64 {
	rest := whole.without(part)
	if min(part.count, rest.count) < 5 || part.mean() <= rest.mean()+1e-9 {
		return 0
	}
	common := (part.mean()*part.size() + rest.mean()*rest.size()) / (part.size() + rest.size())
	divergence := func(p float64) float64 {
		p = min(max(p, 1e-12), 1-1e-12)
		return p*math.Log(p/common) + (1-p)*math.Log((1-p)/(1-common))
	}
	return math.Sqrt(2 * max(part.size()*divergence(part.mean())+rest.size()*divergence(rest.mean()), 0))
}

// rise returns the place from which values in order of time are higher by some standard errors, if there is one.
func rise(points []point, test contrast, least float64) (at int, found bool) {
	whole, best := tallyOf(points), least
	var after tally
	for i, p := range slices.Backward(points) {
		// A rise starts with a high value.
		if after.add(p.value, p.weight); p.value > whole.mean() {
			if z := test(after, whole); z > best {
				at, found, best = i, true, z
			}
		}
	}
	return at, found
}

// secondMode returns the value from which points form a group of their own, well above the others.
// However long its tail, one hump does not give that.
func secondMode(points []point) (from float64, found bool) {
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.value, b.value) })
	whole, best := tallyOf(points), 4.5 // in standard deviations; one hump reaches about 3.5
	var high tally
	for _, p := range slices.Backward(points) {
		high.add(p.value, p.weight)
		low := whole.without(high)
		if low.count < 10 || low.weight < 0.1*whole.weight {
			break
		}
		spread := math.Sqrt((high.variance()*high.weight + low.variance()*low.weight) / whole.weight)
		belongs := 2*p.value > high.mean()+low.mean()
		if apart := (high.mean() - low.mean()) / spread; apart > best && high.count >= 5 && belongs {
			from, found, best = p.value, true, apart
		}
	}
	return from, found
}

func median(points []point) float64 {
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.value, b.value) })
	half := tallyOf(points).weight / 2
	for _, p := range points {
		if half -= p.weight; half <= 0 {
			return p.value
		}
	}
	return 0
}

func indicator(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
