package alerts

import (
	"net/http"
	"time"

	"github.com/vagus/vagus/alerts/notify"
)

// The reply of Prometheus's /api/v1/rules, from which Grafana lists rules and their alerts.
type (
	rulesReply struct {
		Status string                      `json:"status"`
		Data   map[string][]describedGroup `json:"data"`
	}
	describedGroup struct {
		Name     string          `json:"name"`
		File     string          `json:"file"`
		Interval float64         `json:"interval"`
		Limit    int             `json:"limit"`
		Rules    []describedRule `json:"rules"`
	}
	describedRule struct {
		Type          string            `json:"type"`
		Name          string            `json:"name"`
		Query         string            `json:"query"`
		Labels        map[string]string `json:"labels"`
		Health        string            `json:"health"`
		State         string            `json:"state,omitempty"`
		Duration      float64           `json:"duration"`
		KeepFiringFor float64           `json:"keepFiringFor"`
		Annotations   map[string]string `json:"annotations,omitempty"`
		Alerts        []describedAlert  `json:"alerts,omitzero"`
	}
	describedAlert struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
		State       string            `json:"state"`
		ActiveAt    time.Time         `json:"activeAt"`
		Value       string            `json:"value"`
	}
)

func (m *Manager) prometheusRules(r *http.Request, tenant string) (rulesReply, error) {
	alerts, err := m.Alerts(r.Context(), tenant)
	byRule, health := map[string][]describedAlert{}, "ok"
	for _, a := range alerts {
		byRule[a.Rule] = append(byRule[a.Rule], describedAlert{a.Labels, a.Annotations, a.State, a.ActiveAt, a.Value})
		if a.Name == ruleFailing || a.Name == dataStale {
			health = "unknown" // only the node that evaluates knows which
		}
	}
	groups, _ := m.book.load()
	described := []describedGroup{}
	for _, g := range groups {
		group := describedGroup{Name: g.name, File: g.file, Interval: g.interval.Seconds(), Limit: g.limit, Rules: []describedRule{}}
		for _, rule := range g.rules {
			d := describedRule{Type: "recording", Name: rule.name(), Query: rule.Expr, Labels: rule.Labels, Health: health}
			if rule.Alert != "" {
				d.Type, d.State, d.Annotations, d.Alerts = "alerting", "inactive", rule.Annotations, append([]describedAlert{}, byRule[rule.id]...)
				d.Duration, d.KeepFiringFor = time.Duration(rule.For).Seconds(), time.Duration(rule.KeepFiringFor).Seconds()
			}
			if len(d.Alerts) > 0 {
				d.State = d.Alerts[0].State // those that fire come first
			} else if rule.Alert == Watchdog {
				d.State = notify.Firing
			}
			group.Rules = append(group.Rules, d)
		}
		described = append(described, group)
	}
	return rulesReply{"success", map[string][]describedGroup{"groups": described}}, err
}
