package alerts

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/vagus/vagus/query/metrics"
)

// reading is a series on a target that is well, and on one that is ill. A counter's values are its rise in a second.
type reading struct {
	series    string
	well, ill float64
}

func targetReadings() []reading {
	return []reading{
		{`up{kind="redis"}`, 1, 0}, {`up{kind="host"}`, 1, 1},
		{"vagus_spool_bytes", 1, 90}, {"vagus_spool_budget_bytes", 100, 100},
		{`system_cpu_time_seconds_total{cpu_mode="user"}`, 0.5, 0.95}, {`system_cpu_time_seconds_total{cpu_mode="idle"}`, 0.5, 0.05},
		{"system_memory_utilization_ratio", 0.8, 0.99},
		{`system_filesystem_usage_bytes{system_filesystem_state="used"}`, 80, 95}, {`system_filesystem_usage_bytes{system_filesystem_state="free"}`, 20, 5},
		{"container_memory_working_set_bytes", 50, 95}, {"container_memory_usage_limit_bytes", 100, 100},
		{"container_cpu_throttling_data_throttled_periods_total", 1, 5}, {"container_cpu_throttling_data_periods_total", 10, 10},
		{`memcached_operations_total{operation="get", type="miss"}`, 1, 9}, {`memcached_operations_total{operation="get", type="hit"}`, 9, 1}, {"memcached_evictions_total", 5, 5},
		{"redis_clients_connected", 5, 95}, {"redis_clients_limit", 100, 100},
		{"redis_memory_used_bytes", 99, 99}, {"redis_maxmemory_bytes", 100, 100}, {"redis_keys_evicted_total", 5, 0}, {"redis_rdb_last_save_ok", 1, 0},
		{`jvm_memory_used_after_last_gc_bytes{jvm_memory_pool_name="G1 Old Gen"}`, 50, 95}, {`jvm_memory_limit_bytes{jvm_memory_pool_name="G1 Old Gen"}`, 100, 100},
		{`jvm_gc_duration_seconds_sum{jvm_gc_name="G1 Young Generation"}`, 0.01, 0.3}, {`jvm_gc_duration_seconds_sum{jvm_gc_name="ZGC Cycles"}`, 0.5, 0.5},
		{"tomcat_thread_busy_count", 20, 200}, {"tomcat_thread_limit", 200, 200},
		{"nginx_connections_accepted_total", 10, 10}, {"nginx_connections_handled_total", 10, 9},
		{`kafka_consumer_group_lag_sum{group="g", topic="t"}`, 0.1, 50},
		{"process_open_fds", 10, 1000}, {"process_max_fds", 1024, 1024},
	}
}

func (s *site) sendReadings(instance string, elapsed time.Duration) {
	all := pmetric.NewMetrics()
	resource := all.ResourceMetrics().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", instance)
	resource.Resource().Attributes().PutStr("service.instance.id", instance)
	scope := resource.ScopeMetrics().AppendEmpty()
	for _, r := range targetReadings() {
		series, err := metrics.NewParser().ParseMetric(r.series)
		s.Must(err)
		metric, name, value := scope.Metrics().AppendEmpty(), series.Get(model.MetricNameLabel), r.well
		if metric.SetName(name); instance == "ill" {
			value = r.ill
		}
		if strings.HasSuffix(name, "_total") || strings.HasSuffix(name, "_sum") {
			value *= elapsed.Seconds()
		}
		point := metric.SetEmptyGauge().DataPoints().AppendEmpty()
		point.SetDoubleValue(value)
		point.SetTimestamp(pcommon.NewTimestampFromTime(time.Now()))
		labels.NewBuilder(series).Del(model.MetricNameLabel).Range(func(l labels.Label) { point.Attributes().PutStr(l.Name, l.Value) })
	}
	request, err := new(pmetric.ProtoMarshaler).MarshalMetrics(all)
	s.Must(err)
	_, err = s.Agent.Metrics(s.t.Context(), s.From, request)
	s.Must(err)
}

func TestEachTargetRuleFiresForTheIllAndNotForTheWell(t *testing.T) {
	runSite(t, nil, func(s *site) {
		for elapsed := time.Duration(0); elapsed < 24*time.Minute; elapsed += time.Minute {
			s.sendReadings("well", elapsed)
			if s.sendReadings("ill", elapsed); elapsed < 3*time.Minute {
				s.sendReadings("gone", elapsed)
			}
			time.Sleep(time.Minute)
		}
		synctest.Wait()
		alerts, err := s.manager.Load().Alerts(s.t.Context(), s.From.Tenant)
		s.Must(err)
		var got, want []string
		for _, alert := range alerts {
			got = append(got, alert.State+" "+alert.Name+" "+alert.Labels["service"])
		}
		for _, rule := range targetRules() {
			if rule.name == "HostSilent" {
				want = append(want, "firing HostSilent gone")
			} else {
				want = append(want, "firing "+rule.name+" ill")
			}
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			s.t.Errorf("got %q, want %q", got, want)
		}
	})
}
