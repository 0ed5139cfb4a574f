package feedback

import (
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// exporter shows the standing plans as metrics. In a cluster only the leader does, so they can be summed.
type exporter struct{ service *Service }

// Describe sends nothing, as the series come and go with the plans.
func (exporter) Describe(chan<- *prometheus.Desc) {}

func (e exporter) Collect(out chan<- prometheus.Metric) {
	s := e.service
	s.mu.Lock()
	tenants, leading := slices.Collect(maps.Keys(s.tenants)), !s.options.Shared || s.leadingEpoch() > 0
	s.mu.Unlock()
	if !leading {
		return
	}
	for _, tenant := range tenants {
		g := gauges{tenant: tenant, values: map[string]*gauge{}}
		g.addStatus(s.Status(tenant))
		for _, v := range g.values {
			if metric, err := prometheus.NewConstMetric(v.description, prometheus.GaugeValue, v.value); err == nil {
				out <- metric
			}
		}
	}
}

// gauges sums values by series, since a service and a dependency may share a name.
type gauges struct {
	tenant string
	values map[string]*gauge
}

type gauge struct {
	description *prometheus.Desc
	value       float64
}

func (g gauges) add(name, help string, value float64, environment string, pairs ...string) {
	key := strings.Join(append([]string{name, environment}, pairs...), "\x00")
	if g.values[key] == nil {
		labels := prometheus.Labels{"tenant": g.tenant, "environment": environment}
		for pair := range slices.Chunk(pairs, 2) {
			labels[pair[0]] = pair[1]
		}
		g.values[key] = &gauge{description: prometheus.NewDesc("vagus_feedback_"+name, help, nil, labels)}
	}
	g.values[key].value += value
}

func (g gauges) addStatus(status Status) {
	const suspect = "1 while the plan is held because over 40% of the instances vanished at once."
	for _, instance := range status.Instances {
		if g.add("suspect", suspect, 0, instance.Environment); instance.Live {
			g.add("instances", "Instances that are reporting.", 1, instance.Environment)
		}
	}
	for _, environment := range status.Suspect {
		g.add("suspect", suspect, 1, environment)
	}
	for _, load := range status.Loads {
		g.add("demand_workers", "The workers that all demand would keep busy.", load.Demand, load.Environment, "resource", load.Resource)
		if load.Capacity > 0 {
			g.add("capacity_workers", "The workers that it kept busy when last saturated.", load.Capacity, load.Environment, "resource", load.Resource)
		}
	}
	for _, decision := range status.Decisions {
		if decision.Action == ActionOpenBreaker {
			g.add("breaker_open", "1 while callers are advised to open their breakers.", 1, decision.Environment, "dependency", decision.Subject)
		}
		for _, limit := range decision.Limits {
			pairs := []string{"bottleneck", decision.Subject, "target_service", limit.Service, "route", limit.Route, "dependency", limit.Dependency, "priority", limit.Priority}
			g.add("limit_per_second", "The rate that leases grant.", limit.Rate, decision.Environment, pairs...)
			g.add("demand_per_second", "The rate that is asked for, where there is a lease.", limit.Demand, decision.Environment, pairs...)
		}
	}
}
