package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/prometheus/common/model"

	"github.com/vagus/vagus/internal/client"
	"github.com/vagus/vagus/internal/store"
)

// Step is the outcome at one rate. Its counts are this machine's, and its percentiles are of the requests that succeeded.
type Step struct {
	Rate     float64     `json:"rate"`
	Sent     int         `json:"sent"`
	Failed   int         `json:"failed"`
	Statuses map[int]int `json:"statuses"`
	P50Ms    float64     `json:"p50_ms"`
	P90Ms    float64     `json:"p90_ms"`
	P99Ms    float64     `json:"p99_ms"`
	// LagMs is the furthest that this machine fell behind the pace.
	LagMs float64 `json:"lag_ms"`
	// Cut says that the test stopped within the step.
	Cut bool `json:"cut,omitzero"`
}

// Report is the outcome of a test.
type Report struct {
	Steps []Step `json:"steps"`
	// Knee is nil if the target was well to the end.
	Knee *Knee `json:"knee"`
	// Stopped says why the test ended early.
	Stopped        string `json:"stopped,omitzero"`
	FailureExample string `json:"failure_example,omitzero"`
}

// Knee lies between the highest rate that was served well, or zero, and the next.
type Knee struct {
	Rate     float64 `json:"rate"`
	NextRate float64 `json:"next_rate"`
}

// kneeOf finds the step from which all are bad, so that one hiccup is no knee. A step is bad
// if over 1% fail, or if its p90 is three times the best before it and 5 ms more.
func kneeOf(steps []Step) (knee *Knee) {
	best, lastGood := math.Inf(1), 0.0
	for _, s := range steps {
		switch {
		case 100*s.Failed > s.Sent || s.P90Ms > 3*best+5:
			if knee == nil {
				knee = &Knee{Rate: lastGood, NextRate: s.Rate}
			}
		case !s.Cut && s.Sent > 0:
			knee, lastGood, best = nil, s.Rate, min(best, s.P90Ms)
		}
	}
	return knee
}

// WatchUsers returns a Plan.Guard that fails when the p99 of real requests to a service passes a
// bound. Load-test traffic is in another tenant, and so not among them. It also fails when it is blind.
func WatchUsers(server *client.Client, service string, bound time.Duration) func(context.Context) error {
	query := fmt.Sprintf(`histogram_quantile(0.99, sum(rate(%s{%s=%q, %s="true"}[20s])))`, store.SpanDuration, store.LabelService, service, store.LabelEntry)
	const mostBlind = 5
	blind := mostBlind // the first look must succeed
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, guardEvery)
		defer cancel()
		var data struct{ Result model.Vector }
		result, err := server.PromQL(ctx, client.PromQL{Query: query})
		if err == nil {
			err = json.Unmarshal(result.Raw, &data)
		}
		if err == nil && (len(data.Result) == 0 || math.IsNaN(float64(data.Result[0].Value))) {
			err = fmt.Errorf("the service %q has had no timed request for 20 s", service)
		}
		if err != nil {
			if blind++; blind > mostBlind {
				return fmt.Errorf("real users' latency is not known: %w", err)
			}
			return nil
		}
		blind = 0
		if p99 := time.Duration(float64(data.Result[0].Value) * float64(time.Second)); p99 > bound {
			return fmt.Errorf("real users of %s have a p99 of %s, and the bound is %s", service, p99.Round(time.Millisecond), bound)
		}
		return nil
	}
}
