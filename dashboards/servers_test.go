//go:build servers

package dashboards

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/client"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	influxstore "github.com/vagus/vagus/internal/store/influx"
)

// It needs the InfluxDB of deploy/local/servers.
func TestInfluxPanelsGiveTheirUnits(t *testing.T) {
	settings := config.InfluxDB{URL: "http://127.0.0.1:8086", Bucket: "test_" + rand.Text()[:8]}
	metrics, err := influxstore.Open(t.Context(), influxstore.Options{Settings: settings, Retention: 24 * time.Hour, Stats: stats.New()})
	if err != nil {
		t.Fatal(err)
	}
	defer metrics.Close()
	ask := func(query string) string {
		form := url.Values{"db": {settings.Bucket}, "q": {query}}
		reply, err := (&client.Client{Server: settings.URL}).Call(t.Context(), http.MethodPost, "/query", "application/x-www-form-urlencoded", []byte(form.Encode()))
		if err != nil {
			t.Error(err)
		}
		return string(reply)
	}
	defer ask("DROP DATABASE " + settings.Bucket)

	// In one minute, 120 requests of 250 ms, of which 30 fail.
	start := time.Now().Add(-5 * time.Minute).Truncate(time.Minute)
	var rows []store.Row
	for status, count := range map[string]float64{"ok": 90, "error": 30} {
		var r rollup.Rollup
		r.Observe(start.UnixMilli(), 0.25, count)
		name := labels.FromStrings("__name__", store.SpanDuration, "service", "shop", "entry", "true", "status", status)
		rows = append(rows, store.Row{
			Series: store.Series{Labels: name, Kind: store.SpanRollups}, Arrival: time.Now(),
			Totals: []store.Total{{Start: start, Width: time.Minute, Revision: 1, Rollup: r.Append(nil)}},
		})
	}
	if err := metrics.Write(t.Context(), store.DefaultTenant, rows); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$tenant", store.DefaultTenant, "$service", ".*", "$timeFilter", "time > now() - 1h", "$__interval", "1m")
	for _, panel := range influx().Panels {
		want := map[Unit]string{PerSecond: ",2]", Ratio: ",0.25]", Milliseconds: ",250]"}[panel.Unit]
		if reply := ask(variables.Replace(panel.Queries[0].Expr)); !strings.Contains(reply, want) {
			t.Errorf("%s gave %s", panel.Title, reply)
		}
	}
	for query, want := range map[string]string{influxTenants: store.DefaultTenant, influxServices: "shop"} {
		if reply := ask(variables.Replace(query)); !strings.Contains(reply, want) {
			t.Errorf("%s gave %s", query, reply)
		}
	}
}
