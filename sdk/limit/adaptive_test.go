package limit_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"testing"
	"time"

	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
)

const ms = time.Millisecond

// rig is a limiter in front of a first-in, first-out pool of workers, in virtual time.
type rig struct {
	*limit.Adaptive
	random   *rand.Rand
	now      time.Duration
	workers  []time.Duration // when each is next free
	inFlight []ending
}

type ending struct {
	at      time.Duration
	permit  limit.Permit
	outcome guard.Outcome
}

type load struct {
	rate     float64
	work     func() time.Duration // defaults to 10 ms on average
	delay    time.Duration        // holds no worker
	deadline time.Duration
	fails    bool
	rank     func() guard.Rank
}

type tally struct {
	offered, refused, good float64
	slowest                time.Duration
	refusedByTier          [guard.Tiers]int
}

func newRig(t *testing.T, workers int) *rig {
	r := &rig{random: rand.New(rand.NewPCG(1, 2)), workers: make([]time.Duration, workers)}
	var err error
	if r.Adaptive, err = limit.NewAdaptive(limit.AdaptiveConfig{Clock: func() time.Duration { return r.now }}); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) advance(to time.Duration) {
	for ; len(r.inFlight) > 0 && r.inFlight[0].at <= to; r.inFlight = r.inFlight[1:] {
		r.now = r.inFlight[0].at
		r.inFlight[0].permit.Release(r.inFlight[0].outcome)
	}
	r.now = to
}

func (r *rig) run(length time.Duration, l load) (sum tally) {
	for end := r.now + length; r.now < end; {
		r.advance(r.now + time.Duration(r.random.ExpFloat64()/l.rate*1e9))
		rank := guard.Rank{}
		if l.rank != nil {
			rank = l.rank()
		}
		rank.Cohort = uint8(r.random.Uint32())
		sum.offered++
		permit, err := r.AcquireRanked(rank, r.now)
		if err != nil {
			sum.refused++
			sum.refusedByTier[rank.Tier()]++
			continue
		}
		work := 5*ms + time.Duration(r.random.Int64N(int64(10*ms)))
		if l.work != nil {
			work = l.work()
		}
		worker := slices.Index(r.workers, slices.Min(r.workers))
		r.workers[worker] = max(r.workers[worker], r.now) + work
		e := ending{r.workers[worker] + l.delay, permit, guard.Success}
		if l.fails {
			e.outcome = guard.Failure
		} else if l.deadline > 0 && e.at-r.now > l.deadline {
			e.at, e.outcome = r.now+l.deadline, guard.Timeout
		} else {
			sum.good++
		}
		sum.slowest = max(sum.slowest, e.at-r.now)
		r.inFlight = slices.Insert(r.inFlight, sort.Search(len(r.inFlight), func(i int) bool { return r.inFlight[i].at > e.at }), e)
	}
	return sum
}

func TestLongOverloadKeepsTheBaseline(t *testing.T) {
	r := newRig(t, 4)
	r.run(5*time.Second, load{rate: 200})
	before := r.Stats().Baseline
	r.run(5*time.Minute, load{rate: 1200})
	last := r.run(10*time.Second, load{rate: 1200})
	if after := r.Stats().Baseline; after > before*5/4 || last.good < 3600 || last.slowest > 100*ms {
		t.Errorf("baseline went from %v to %v; then %v of 4000 were served, the slowest in %v", before, after, last.good, last.slowest)
	}
	r.run(3*time.Second, load{rate: 200})
	if calm := r.run(10*time.Second, load{rate: 200}); calm.refused > 0 || r.Stats().Shedding {
		t.Errorf("after the overload %v were refused", calm.refused)
	}
}

func TestOverloadFromTheStartFindsTheBaseline(t *testing.T) {
	r := newRig(t, 8)
	r.run(30*time.Second, load{rate: 8000})
	if last := r.run(10*time.Second, load{rate: 8000}); last.good < 7200 || last.slowest > 150*ms {
		t.Errorf("%v of 8000 were served, the slowest in %v", last.good, last.slowest)
	}
}

func TestTimeoutsCountAsLoss(t *testing.T) {
	r := newRig(t, 16)
	r.run(5*time.Second, load{rate: 500})
	// The deadline hides the queue: no call is ever seen to take twice the baseline.
	r.run(5*time.Second, load{rate: 4000, deadline: 19 * ms})
	if last := r.run(10*time.Second, load{rate: 4000, deadline: 19 * ms}); last.good < 12000 {
		t.Errorf("%v of 16000 were served in time", last.good)
	}
}

func TestImpatientCallersAreNotLoss(t *testing.T) {
	r := newRig(t, 16)
	r.run(5*time.Second, load{rate: 500})
	if sum := r.run(10*time.Second, load{rate: 500, deadline: ms}); sum.refused > 0 {
		t.Errorf("%v were refused", sum.refused)
	}
}

func TestFastAndSlowRoutesTogether(t *testing.T) {
	r := newRig(t, 1000)
	var refused float64
	for _, slowShare := range []float64{0, 0.1, 0.5, 0.01, 0.9, 0.1} {
		refused += r.run(30*time.Second, load{rate: 200, work: func() time.Duration {
			if r.random.Float64() < slowShare {
				return 2 * time.Second
			}
			return 10 * ms
		}}).refused
	}
	if refused > 0 {
		t.Errorf("%v of 36000 were refused", refused)
	}
}

func TestQuietSpellThenBurst(t *testing.T) {
	r := newRig(t, 500)
	r.run(5*time.Second, load{rate: 5000})
	r.run(time.Hour, load{rate: 1, work: func() time.Duration { return 100 * time.Microsecond }}) // health checks
	if got := r.Stats().Limit; got != 256 {
		t.Errorf("after a quiet hour the limit is %d", got)
	}
	if burst := r.run(5*time.Second, load{rate: 10_000, work: func() time.Duration { return 40 * ms }}); burst.refused > 0 {
		t.Errorf("%v of the burst were refused", burst.refused)
	}
}

func TestFailingFastIsNotHealth(t *testing.T) {
	r := newRig(t, 4)
	r.run(2*time.Second, load{rate: 200})
	r.run(5*time.Second, load{rate: 1200})
	before := r.Stats()
	r.run(30*time.Second, load{rate: 1200, fails: true, work: func() time.Duration { return ms / 10 }})
	if after := r.Stats(); after.Limit > before.Limit+2 || after.Baseline < before.Baseline*9/10 {
		t.Errorf("went from %+v to %+v", before, after)
	}
}

func TestSlowerButNotFull(t *testing.T) {
	r := newRig(t, 16)
	r.run(5*time.Second, load{rate: 300})
	if slower := r.run(time.Minute, load{rate: 300, delay: 200 * ms}); slower.refused > 0 {
		t.Errorf("%v were refused", slower.refused)
	}
	// More traffic makes it look full, until a cut is seen to buy nothing.
	r.run(5*time.Second, load{rate: 900, delay: 200 * ms})
	if busier := r.run(30*time.Second, load{rate: 900, delay: 200 * ms}); busier.refused > 0 {
		t.Errorf("%v were refused", busier.refused)
	}
}

func TestOnePauseRefusesNothing(t *testing.T) {
	for _, pause := range []time.Duration{50 * ms, 100 * ms, 300 * ms} {
		r := newRig(t, 16)
		r.run(5*time.Second, load{rate: 960})
		for i := range r.workers {
			r.workers[i] = r.now + pause
		}
		if sum := r.run(5*time.Second, load{rate: 960}); sum.refused > 0 {
			t.Errorf("a pause of %v refused %v", pause, sum.refused)
		}
	}
}

func TestWorstRanksAreRefusedFirst(t *testing.T) {
	r := newRig(t, 16)
	ranks := []guard.Rank{{Priority: guard.Critical}, {Standing: guard.Privileged}, {Standing: guard.Heavy}, {Priority: guard.LoadTest}}
	l := load{rate: 500, rank: func() guard.Rank { return ranks[r.random.IntN(4)] }}
	r.run(2*time.Second, l)
	l.rate = 2600
	r.run(3*time.Second, l)
	sum := r.run(20*time.Second, l)
	share := func(i int) float64 { return float64(sum.refusedByTier[ranks[i].Tier()]) / (sum.offered / 4) }
	if share(0) > 0.06 || share(1) > 0.1 || share(2) < 0.3 || share(3) < 0.9 {
		t.Errorf("refused %.2f, %.2f, %.2f and %.2f", share(0), share(1), share(2), share(3))
	}
}

func TestBacklogAheadOfTheLimiter(t *testing.T) {
	r := newRig(t, 16)
	step := func(wait time.Duration, times int) (sum tally) {
		for range times {
			r.ObserveBacklog(wait)
			sum = r.run(100*ms, load{rate: 1000})
		}
		return sum
	}
	if step(0, 10); step(200*ms, 2).refused > 0 {
		t.Error("a short stall was taken for a backlog")
	}
	if sum := step(200*ms, 10); sum.refused < sum.offered/2 {
		t.Errorf("a standing backlog refused %v of %v", sum.refused, sum.offered)
	}
	if _, err := r.AcquireRanked(guard.Rank{Cohort: 255}, r.now); !errors.Is(err, guard.Backlog) {
		t.Errorf("got %v", err)
	}
	if sum := step(0, 50); sum.refused > 0 {
		t.Errorf("%v were refused after it had gone", sum.refused)
	}
}

func TestHeaviestClient(t *testing.T) {
	var clients limit.Clients
	heavy := map[string]int{}
	for i := range 3000 {
		client := "greedy"
		if i%3 == 0 {
			client = string(rune('a' + i/3%5))
		}
		if clients.Count(client, time.Duration(i)*ms) == guard.Heavy {
			heavy[client]++
		}
	}
	// One other client may share the greedy one's counter.
	if heavy["greedy"] < 1900 || len(heavy) > 3 {
		t.Errorf("got %v", heavy)
	}
}

func TestSlotsBalanceUnderContentionWithoutAllocating(t *testing.T) {
	a, _ := limit.NewAdaptive(limit.AdaptiveConfig{Max: 2})
	call := func() {
		permit, _ := a.Acquire()
		permit.Release(guard.Success)
	}
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 5000 {
				call()
			}
		})
	}
	all.Wait()
	if allocations := testing.AllocsPerRun(1000, call); a.Stats().InFlight != 0 || allocations != 0 {
		t.Errorf("%d in flight, %v allocations", a.Stats().InFlight, allocations)
	}
}
