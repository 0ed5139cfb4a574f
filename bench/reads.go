//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/vagus/vagus/bench/workload"
	"github.com/vagus/vagus/internal/otlp"
)

const searchLimit = 20

// jaegerReply is as much of a reply as is needed to check it.
type jaegerReply struct {
	Data []struct {
		Spans []struct{} `json:"spans"`
	} `json:"data"`
}

// timedGet times the request alone, not the decoding of its reply.
func timedGet[T any](ctx context.Context, url string) (reply T, took time.Duration, err error) {
	began := time.Now()
	body, err := fetch(ctx, http.MethodGet, url)
	if took = time.Since(began); err == nil {
		err = json.Unmarshal(body, &reply)
	}
	return reply, took, err
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

func readTraces(ctx context.Context, s *server, truth *workload.Truth, ids []otlp.TraceID) (times []time.Duration, broken int, err error) {
	for _, id := range ids {
		reply, took, err := timedGet[jaegerReply](ctx, s.url(s.jaegerAPI+"/traces/"+id.String()))
		if err != nil {
			return nil, 0, err
		}
		if times = append(times, took); len(reply.Data) != 1 || len(reply.Data[0].Spans) != int(truth.Traces[id].Spans) {
			broken++
		}
	}
	return times, broken, nil
}

// timeReads asks Jaeger's API for different things each time, so that no cache of replies can help.
func timeReads(ctx context.Context, s *server, truth *workload.Truth, probes []workload.Probe, reads int, r result) error {
	times, wrong, err := readTraces(ctx, s, truth, truth.SampleTraces(reads))
	if err != nil {
		return err
	}
	r.figures[rowTrace] = medianMillis(times)

	var byAttribute, slow []url.Values
	for _, probe := range probes {
		tags, _ := json.Marshal(map[string]string{probe.Key: probe.Value}) // strings always encode
		byAttribute = append(byAttribute, url.Values{"service": {probe.Service}, "tags": {string(tags)}})
	}
	services := slices.DeleteFunc(slices.Sorted(maps.Keys(truth.Services)), func(name string) bool { return len(truth.Services[name].Requests) < 100 })
	for i := 0; i < reads && len(services) > 0; i++ {
		name := services[i%len(services)]
		// From the slowest 1% to the slowest 0.1%.
		least := truth.Services[name].Quantile(0.99 + 0.009*float64(i)/float64(reads))
		slow = append(slow, url.Values{"service": {name}, "minDuration": {fmt.Sprintf("%dus", least.Microseconds())}})
	}
	for row, searches := range map[row][]url.Values{rowAttribute: byAttribute, rowSlow: slow} {
		times = nil
		for _, search := range searches {
			search.Set("start", strconv.FormatInt(truth.First.UnixMicro(), 10))
			search.Set("end", strconv.FormatInt(truth.Last.UnixMicro()+1, 10))
			search.Set("limit", strconv.Itoa(searchLimit))
			reply, took, err := timedGet[jaegerReply](ctx, s.url(s.jaegerAPI+"/traces?"+search.Encode()))
			if err != nil {
				return err
			}
			if times = append(times, took); len(reply.Data) == 0 {
				wrong++
			}
		}
		if len(times) > 0 {
			r.figures[row] = medianMillis(times)
		}
	}
	r.figures[rowWrongReads] = float64(wrong)
	return nil
}

type serviceRow struct {
	Service    string  `json:"service"`
	Spans      float64 `json:"spans"`
	ErrorSpans float64 `json:"error_spans"`
	Requests   float64 `json:"requests"`
	P50        float64 `json:"p50_ms"`
	P90        float64 `json:"p90_ms"`
	P99        float64 `json:"p99_ms"`
}

// worst keeps the largest error of a row, in percent.
func (r result) worst(row row, got, want float64) {
	if got != want {
		r.figures[row] = max(r.figures[row], 100*math.Abs(got-want)/want)
	} else if _, ok := r.figures[row]; !ok {
		r.figures[row] = 0
	}
}

// checkMetrics compares every service's counts and percentiles with the truth.
func checkMetrics(ctx context.Context, s *server, truth *workload.Truth, r result) error {
	rows, _, err := timedGet[[]serviceRow](ctx, s.url("/api/v1/services?since=all"))
	if err != nil {
		return err
	}
	for name, want := range truth.Services {
		var got serviceRow
		if i := slices.IndexFunc(rows, func(row serviceRow) bool { return row.Service == name }); i >= 0 {
			got = rows[i]
		}
		r.figures[rowCountError] += math.Abs(got.Spans-float64(want.Spans)) +
			math.Abs(got.ErrorSpans-float64(want.ErrorSpans)) + math.Abs(got.Requests-float64(len(want.Requests)))
		for q, ms := range map[float64]float64{0.5: got.P50, 0.9: got.P90, 0.99: got.P99} {
			if len(want.Requests) > 0 {
				r.worst(rowQuantileError, ms, want.Quantile(q).Seconds()*1000)
			}
		}
	}

	// The whole workload, and then its middle half, on the edges of 10 s windows.
	first, last := truth.First.Unix()/10*10, truth.Last.Unix()/10*10+10
	quarter := (last - first) / 40 * 10
	for _, edges := range [][2]int64{{first, last}, {first + quarter, last - quarter}} {
		got, err := promQL(ctx, s, fmt.Sprintf("sum by (service) (increase(vagus_spans_total[%ds]))", edges[1]-edges[0]), edges[1])
		if err != nil {
			return err
		}
		for name, service := range truth.Services {
			want := 0
			for second := edges[0]; second < edges[1]; second++ {
				want += service.Ended[second]
			}
			r.worst(rowIncreaseError, got[name], float64(want))
		}
	}
	for _, q := range []float64{0.5, 0.9, 0.99} {
		got, err := promQL(ctx, s, fmt.Sprintf(`histogram_quantile(%v, sum by (service) (increase(vagus_span_duration_seconds{entry="true"}[%ds])))`, q, last-first), last)
		if err != nil {
			return err
		}
		for name, want := range truth.Services {
			if len(want.Requests) > 0 {
				r.worst(rowPromQuantileError, got[name], want.Quantile(q).Seconds())
			}
		}
	}
	return nil
}

// promQL returns an instant query's values by service.
func promQL(ctx context.Context, s *server, query string, at int64) (map[string]float64, error) {
	reply, _, err := timedGet[struct {
		Data struct{ Result model.Vector }
	}](ctx, s.url("/prometheus/api/v1/query?"+url.Values{"query": {query}, "time": {strconv.FormatInt(at, 10)}}.Encode()))
	values := map[string]float64{}
	for _, sample := range reply.Data.Result {
		values[string(sample.Metric["service"])] = float64(sample.Value)
	}
	return values, err
}
