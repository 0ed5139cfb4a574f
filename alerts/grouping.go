package alerts

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/vagus/vagus/alerts/notify"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
)

const (
	// calmDown is how long after a notice a resolution waits, so that a flapping alert does not flood.
	calmDown = time.Minute
	// alertsPerNotice keeps a notice within the size of a record.
	alertsPerNotice = 50
	// giveUpAfter is how long a notice is tried.
	giveUpAfter = 7 * 24 * time.Hour
)

// draft is what one receiver could be told of one group now.
type draft struct {
	notify.Notice
	fresh, resolved bool
	lastTold        time.Time
}

// notices returns the events for the notices that are due, and for those that are given up.
func (e *evaluator) notices(ctx context.Context, s *state, now time.Time) (events []event) {
	receivers := e.options.Settings.Alerts.Receivers
	waiting, late := map[[2]string]bool{}, 0
	for _, n := range s.unsent {
		waiting[[2]string{n.Receiver, n.GroupKey()}] = true
		if now.Sub(n.Created) > time.Minute {
			late++
		}
		if now.Sub(n.Created) > giveUpAfter || !slices.ContainsFunc(receivers, func(r config.Receiver) bool { return r.Name == n.Receiver }) {
			events = append(events, event{Settled: n.ID})
			e.options.Stats.Dropped(stats.Notices, "undeliverable", 1)
		}
	}
	e.unsent.Store(int64(late))

	d := e.newDiagnoser(s, now)
	ctx, cancel := context.WithTimeout(ctx, diagnosisTime)
	defer cancel()
	silenced := s.silencer(now)
	for _, receiver := range receivers {
		for _, draft := range drafts(s, receiver, silenced, func(alert *notify.Alert) map[string]string { return d.groupOf(ctx, alert) }) {
			age := now.Sub(draft.lastTold)
			// Alertmanager does its own repeating.
			repeat := age >= e.options.Settings.Alerts.Repeat.Duration && receiver.Alertmanager == "" && !waiting[[2]string{receiver.Name, draft.GroupKey()}]
			if !draft.fresh && !repeat && (!draft.resolved || age < calmDown) {
				continue
			}
			if draft.Status() == notify.Firing {
				draft.Diagnosis = d.diagnose(ctx, &draft.Notice)
			}
			for part := range slices.Chunk(draft.Alerts, alertsPerNotice) {
				notice := draft.Notice
				notice.ID, notice.Created, notice.Alerts = rand.Text(), now, part
				events = append(events, event{Notice: &notice})
			}
		}
	}
	return events
}

func wants(receiver config.Receiver, alert *notify.Alert) bool {
	for name, text := range receiver.Match {
		if alert.Labels[name] != text {
			return false
		}
	}
	return true
}

// drafts groups what a receiver should know. An alert stays in the group in which it was first told.
func drafts(s *state, receiver config.Receiver, silenced func(*notify.Alert) bool, groupOf func(*notify.Alert) map[string]string) []*draft {
	byGroup := map[string]*draft{}
	add := func(alert notify.Alert, group map[string]string, lastTold time.Time) {
		notice := notify.Notice{Receiver: receiver.Name, Tenant: alert.Tenant, Group: group}
		d := byGroup[notice.GroupKey()]
		if d == nil {
			d = &draft{Notice: notice}
			byGroup[notice.GroupKey()] = d
		}
		d.Alerts, d.fresh, d.resolved = append(d.Alerts, alert), d.fresh || lastTold.IsZero(), d.resolved || alert.State == notify.Resolved
		if lastTold.After(d.lastTold) {
			d.lastTold = lastTold
		}
	}
	for key, alert := range s.alerts {
		if alert.State != notify.Firing || alert.Name == Watchdog || receiver.Watchdog || !wants(receiver, &alert) || silenced(&alert) {
			continue
		}
		if t, known := s.told[key][receiver.Name]; known {
			add(alert, t.group, t.at)
		} else {
			add(alert, groupOf(&alert), time.Time{})
		}
	}
	for _, receivers := range s.told {
		if t := receivers[receiver.Name]; t.State == notify.Resolved {
			add(t.Alert, t.group, t.at)
		}
	}
	var all []*draft
	for _, key := range slices.Sorted(maps.Keys(byGroup)) {
		d := byGroup[key]
		// What fires comes first, and of that the service at fault.
		rank := func(a notify.Alert) string {
			return a.State + map[bool]string{true: "0", false: "1"}[a.Labels[store.LabelService] == d.Group[store.LabelService]]
		}
		slices.SortFunc(d.Alerts, func(a, b notify.Alert) int {
			return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(notify.LabelText(a.Labels), notify.LabelText(b.Labels)))
		})
		all = append(all, d)
	}
	return all
}

// groupOf puts a service's alerts together, under the failing dependency if there is one, and others by their name.
func (d *diagnoser) groupOf(ctx context.Context, alert *notify.Alert) map[string]string {
	service := serviceOf(alert)
	if service.service == "" {
		return map[string]string{model.AlertNameLabel: alert.Name}
	}
	group := map[string]string{store.LabelService: d.culprit(ctx, service)}
	if service.environment != "" {
		group[store.LabelEnvironment] = service.environment
	}
	return group
}
