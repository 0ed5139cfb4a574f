package alerts

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/otlp/otlptest"
	"github.com/vagus/vagus/internal/pipelinetest"
	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/metrics"
	"github.com/vagus/vagus/query/traces"
)

// posted is the part of a webhook's payload that the tests look at.
type posted struct {
	Status      string
	GroupLabels map[string]string
	Alerts      []struct {
		Status              string
		Labels, Annotations map[string]string
	}
}

// String gives the group's service and its alerts, as in "shop: firing HighLatency shop".
func (p posted) String() string {
	var alerts []string
	for _, a := range p.Alerts {
		alerts = append(alerts, strings.TrimSpace(a.Status+" "+a.Labels["alertname"]+" "+a.Labels["service"]))
	}
	return p.GroupLabels["service"] + ": " + strings.Join(alerts, ", ")
}

// site is a pipeline with alerts in fake time, and a webhook in real time.
type site struct {
	*pipelinetest.Pipeline
	t       *testing.T
	manager atomic.Pointer[Manager]
	sent    int

	webhookDown atomic.Bool
	behindSince atomic.Int64 // Unix seconds at which the queue pretends that the counter stopped

	mu       sync.Mutex
	received []posted
	log      strings.Builder
}

func (s *site) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "close") // an idle connection would hold up fake time
	var p posted
	if s.webhookDown.Load() || json.NewDecoder(r.Body).Decode(&p) != nil {
		http.Error(w, r.URL.String(), http.StatusBadGateway)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received = append(s.received, p)
}

type laggingQueue struct {
	queue.Queue
	since *atomic.Int64
}

func (q laggingQueue) Progress(ctx context.Context, group string, topic queue.Topic) ([]queue.Progress, error) {
	progress, err := q.Queue.Progress(ctx, group, topic)
	if since := q.since.Load(); since != 0 && group == queue.GroupCounter {
		progress[0].Waiting = time.Unix(since, 0)
	}
	return progress, err
}

func runSite(t *testing.T, edit func(*config.Config), test func(*site)) {
	s := &site{}
	webhook := httptest.NewServer(s)
	defer webhook.Close()
	settings := config.Default()
	settings.Alerts.Receivers = []config.Receiver{{Name: "ops", Webhook: config.Secret(webhook.URL + "/hunter2")}}
	if edit != nil {
		edit(&settings)
	}
	synctest.Test(t, func(t *testing.T) {
		s.t, s.Pipeline = t, pipelinetest.Start(t)
		s.AddRole(func(ctx context.Context) error {
			manager, err := New(Options{
				Settings: settings, ExternalURL: "http://vagus", Queue: laggingQueue{s.Queue, &s.behindSince}, Store: s.Metrics,
				Metrics: metrics.NewReader(s.Metrics), Traces: traces.NewReader(s.Traces, s.Metrics, traces.Options{}),
				Log: slog.New(slog.NewTextHandler(s, nil)), Stats: stats.New(),
			})
			if err != nil {
				return err
			}
			s.manager.Store(manager)
			return manager.Run(ctx)
		})
		synctest.Wait()
		test(s)
	})
}

// notices returns those that came since the last call.
func (s *site) notices() []posted {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	received := s.received
	s.received = nil
	return received
}

func (s *site) wantNotices(want ...string) []posted {
	s.t.Helper()
	notices := s.notices()
	var got []string
	for _, notice := range notices {
		got = append(got, notice.String())
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		s.t.Fatalf("got the notices %q, want %q", got, want)
	}
	return notices
}

func (s *site) wantAlerts(want ...string) []Listed {
	s.t.Helper()
	synctest.Wait()
	alerts, err := s.manager.Load().Alerts(s.t.Context(), s.From.Tenant)
	s.Must(err)
	var got []string
	for _, alert := range alerts {
		got = append(got, alert.State+" "+alert.Name)
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		s.t.Fatalf("got the alerts %+v, want %q", alerts, want)
	}
	return alerts
}

func (s *site) value(query string) float64 {
	s.t.Helper()
	vector, err := metrics.NewReader(s.Metrics).Instant(s.t.Context(), store.DefaultTenant, query, time.Now())
	if err != nil || len(vector) != 1 {
		s.t.Fatalf("%s gave %v, %v", query, vector, err)
	}
	return vector[0].F
}

// load sends ten requests a second from shop to payments, in batches of 5 s. The fault, if set, changes the span of payments.
func (s *site) load(length time.Duration, fault func(*otlp.Span)) {
	shop, payments := otlptest.Service("shop"), otlptest.Service("payments")
	for range length / (5 * time.Second) {
		time.Sleep(5 * time.Second)
		var spans []otlp.Span
		for i := range 50 {
			s.sent++
			served := otlptest.Root(payments, s.sent, "Charge", time.Now().Add(-time.Duration(i)*100*time.Millisecond), time.Duration(20+i%5)*time.Millisecond)
			if served.ID, served.ParentID = 3, 2; fault != nil {
				fault(&served)
			}
			root := otlptest.Root(shop, s.sent, "POST /pay", otlp.Time(served.End+1e6), served.Duration()+2*time.Millisecond)
			call := otlptest.Child(root, 2, "Charge")
			call.Kind, call.Status, root.Status = otlp.KindClient, served.Status, served.Status
			spans = append(spans, root, call, served)
		}
		s.Send(spans...)
	}
}

func fail(span *otlp.Span) { span.Status = otlp.StatusError }
