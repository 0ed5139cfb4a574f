package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vagus/vagus/agent"
	"github.com/vagus/vagus/alerts"
	"github.com/vagus/vagus/collector/feedback"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/remotewrite"
)

// openAlerts needs the readers, which only a process with the query role has.
func (s *server) openAlerts() (err error) {
	if !s.Config.Has(config.RoleQuery) {
		return nil
	}
	s.openReaders()
	own := "http://" + s.listeners.addresses.HTTP
	if s.tls != nil {
		own = "https://" + s.listeners.addresses.HTTP
	}
	s.alerts, err = alerts.New(alerts.Options{
		Settings: s.Config, ExternalURL: strings.TrimSuffix(cmp.Or(s.Config.Alerts.ExternalURL, own), "/"),
		Queue: s.queue, Store: s.metrics, Metrics: s.metricReader, Traces: s.traceReader, Decisions: s.decisionsOn, Log: s.Log, Stats: s.stats,
	})
	return err
}

func (s *server) runAlerts(ctx context.Context) error {
	if s.alerts == nil {
		return nil
	}
	return s.alerts.Run(ctx)
}

func (s *server) runRemoteWrite(ctx context.Context) error {
	if s.metricReader == nil || s.Config.RemoteWrite.URL == "" {
		return nil
	}
	sender := remotewrite.Sender{Settings: s.Config.RemoteWrite, Metrics: s.metricReader, Log: s.Log, Stats: s.stats}
	return sender.Run(ctx, s.queue)
}

// storeOwnMetrics sends this process's metrics through the pipeline, for the dashboards and the rules.
func (s *server) storeOwnMetrics(ctx context.Context) error {
	host, _ := os.Hostname() // without one, the port still tells processes apart
	_, port, _ := net.SplitHostPort(s.listeners.addresses.HTTP)
	exporter := stats.Exporter{Stats: s.stats, Service: store.OwnService, Instance: net.JoinHostPort(host, port), Tenant: store.DefaultTenant}
	options := s.agentOptions()
	options.Stats = stats.New() // they are not users' data, so they are not counted as received
	sender := agent.New(options)
	for ticker := time.NewTicker(rollup.Window); ; {
		select {
		case <-ctx.Done():
			return nil
		case now := <-ticker.C:
			requests, err := exporter.Export(now)
			for tenant, request := range requests {
				_, sendErr := sender.Metrics(ctx, agent.Origin{Tenant: tenant}, request)
				err = cmp.Or(err, sendErr)
			}
			if err != nil {
				s.Log.Debug("Vagus's own metrics could not be stored", "error", err)
			}
		}
	}
}

// decisionsOn says what the controller is doing about a service, or to it.
func (s *server) decisionsOn(tenant, environment, service string) (lines []string) {
	for _, decision := range s.feedback.Status(tenant).Decisions {
		limited := slices.ContainsFunc(decision.Limits, func(limit feedback.Limit) bool { return limit.Service == service })
		if decision.Environment == environment && (decision.Subject == service || limited) {
			lines = append(lines, fmt.Sprintf("The controller acts on %s (%s): %s", decision.Subject, decision.Action, decision.Evidence))
		}
	}
	return lines
}
