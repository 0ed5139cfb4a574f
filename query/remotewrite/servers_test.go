//go:build servers

package remotewrite

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/prompb"

	"github.com/vagus/vagus/agent/otlpjson"
	"github.com/vagus/vagus/internal/client"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/otlp/otlptest"
	"github.com/vagus/vagus/internal/pipelinetest"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/internal/testserver"
	"github.com/vagus/vagus/query/metrics"
	"github.com/vagus/vagus/query/promapi"
)

// pair is Vagus and a real Prometheus that it can write to.
type pair struct {
	*pipelinetest.Pipeline
	t                 *testing.T
	sender            *Sender
	vagus, prometheus *client.Client
}

func startPair(t *testing.T) *pair {
	address, settings := testserver.FreeAddress(t), filepath.Join(t.TempDir(), "empty.yaml")
	p := &pair{Pipeline: pipelinetest.Start(t), t: t, prometheus: &client.Client{Server: address}}
	p.Must(os.WriteFile(settings, nil, 0o600))
	testserver.Run(t, address, "prometheus", "--config.file="+settings, "--storage.tsdb.path=data", "--web.listen-address="+address,
		"--web.enable-remote-write-receiver", "--enable-feature=native-histograms")
	testserver.Await(t, "Prometheus", func() bool { _, err := p.prometheus.Get(t.Context(), "/-/ready", nil); return err == nil })
	reader, mux := metrics.NewReader(p.Metrics), http.NewServeMux()
	promapi.API{Metrics: reader}.Register(mux)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p.vagus = &client.Client{Server: server.URL + "/prometheus"}
	p.sender = &Sender{Settings: config.RemoteWrite{URL: config.Secret("http://" + address + "/api/v1/write"), Tenant: store.DefaultTenant}, Metrics: reader}
	return p
}

func (p *pair) ask(server *client.Client, query string, start, end time.Time) model.Matrix {
	p.t.Helper()
	reply, err := server.Get(p.t.Context(), "/api/v1/query_range", url.Values{
		"query": {query}, "start": {fmt.Sprint(start.Unix())}, "end": {fmt.Sprint(end.Unix())}, "step": {"45"},
	})
	var result struct{ Data struct{ Result model.Matrix } }
	if err != nil || json.Unmarshal(reply, &result) != nil || len(result.Data.Result) == 0 {
		p.t.Fatalf("%s gave %.200s, %v", query, reply, err)
	}
	return result.Data.Result
}

func (p *pair) wantSame(query string, start, end time.Time, within float64) {
	p.t.Helper()
	ours, theirs := p.ask(p.vagus, query, start, end), p.ask(p.prometheus, query, start, end)
	if !slices.EqualFunc(ours, theirs, func(a, b *model.SampleStream) bool {
		return a.Metric.Equal(b.Metric) && slices.EqualFunc(a.Values, b.Values, func(a, b model.SamplePair) bool {
			return a.Timestamp == b.Timestamp && math.Abs(float64(a.Value-b.Value)) <= within*math.Abs(float64(b.Value))+1e-12
		})
	}) {
		p.t.Errorf("%s: Vagus gave\n%v\nand Prometheus\n%v", query, ours, theirs)
	}
}

func TestSpanSeriesReachARealPrometheus(t *testing.T) {
	p := startPair(t)
	// The counters start again each week, so the spans stay within one.
	start := time.Now().Truncate(time.Hour).Add(-time.Hour)
	var spans []otlp.Span
	for n := range 6000 {
		spans = append(spans, otlptest.Root(otlptest.Service("shop"), n, "GET /", start.Add(time.Duration(n)*100*time.Millisecond), time.Duration(1+n%50)*time.Millisecond))
	}
	spans[3000].Status = otlp.StatusError
	p.Send(spans...)
	p.Drain()
	p.Must(p.sender.SendUntil(t.Context(), start.Add(Interval)))
	end := start.Add(10 * time.Minute)
	p.Must(p.sender.SendUntil(t.Context(), end))

	p.wantSame(`sum(rate(vagus_spans_total[2m]))`, start.Add(3*time.Minute), end, 0.005)
	p.wantSame(`histogram_quantile(0.91, sum(rate(vagus_span_duration_seconds[2m])))`, start.Add(3*time.Minute), end, 0.01)
	p.wantSame(`increase(vagus_spans_total{status="error"}[8m]) > bool 0`, end, end, 0)
}

// Samples are off the steps' edges, where Prometheus 2 and 3 differ. A counter resets, and a gauge has a gap.
func TestGaugesAndCountersAgreeWithARealPrometheus(t *testing.T) {
	p, random := startPair(t), rand.New(rand.NewPCG(1, 1))
	start := time.Now().Truncate(time.Minute).Add(-40 * time.Minute)
	var series []prompb.TimeSeries
	var encoded []string
	for _, name := range []string{"level", "sold_total"} {
		for _, zone := range []string{"a", "b"} {
			s := prompb.TimeSeries{Labels: []prompb.Label{{Name: "__name__", Value: name}, {Name: "service", Value: otlp.UnknownService}, {Name: "zone", Value: zone}}}
			var points []string
			value := 1000.0
			for i := range 180 {
				if value += 10 * random.Float64(); name == "level" || i == 90 {
					value = 100 + 100*random.Float64()
				}
				if at := start.UnixMilli() + int64(i)*10_000 + 1 + random.Int64N(900); name != "level" || zone != "b" || i < 60 || i > 100 {
					s.Samples = append(s.Samples, prompb.Sample{Timestamp: at, Value: value})
					points = append(points, fmt.Sprintf(`{"timeUnixNano":"%d","asDouble":%v,"attributes":[{"key":"zone","value":{"stringValue":%q}}]}`, at*1e6, value, zone))
				}
			}
			data := map[string]string{"level": `"gauge":{`, "sold_total": `"sum":{"aggregationTemporality":2,"isMonotonic":true,`}[name]
			series, encoded = append(series, s), append(encoded, fmt.Sprintf(`{"name":%q,%s"dataPoints":[%s]}}`, name, data, strings.Join(points, ",")))
		}
	}
	request, err := otlpjson.Metrics([]byte(`{"resourceMetrics":[{"scopeMetrics":[{"metrics":[` + strings.Join(encoded, ",") + `]}]}]}`))
	p.Must(err)
	_, err = p.Agent.Metrics(t.Context(), p.From, request)
	p.Must(errors.Join(err, p.sender.post(t.Context(), series)))
	p.Drain()

	for _, query := range []string{
		`level`, `sold_total offset 3m`, `timestamp(level)`, `{zone="a"}`, `sum without (zone) (level)`, `topk(1, level)`, `quantile(0.3, level)`,
		`rate(sold_total[2m])`, `sum(increase(sold_total[7m]))`, `irate(sold_total[1m])`, `resets(sold_total[20m])`, `changes(level[3m])`,
		`avg_over_time(level[20s])`, `max_over_time(level[5m])`, `count_over_time(level[90s])`, `quantile_over_time(0.9, level[10m])`,
		`delta(level{zone="a"}[4m])`, `deriv(level[5m])`, `predict_linear(sold_total[10m], 60)`, `stddev_over_time(level[4m])`, `absent(level{zone="b"})`,
		`level / sold_total`, `level > 150 unless on (zone) sold_total < 500`, `max_over_time(rate(sold_total[1m])[601s:70s] offset 13s)`,
		fmt.Sprintf(`level - level @ %d`, start.Add(5*time.Minute).Unix()),
	} {
		p.wantSame(query, start.Add(5*time.Minute), start.Add(30*time.Minute), 1e-9)
	}
}
