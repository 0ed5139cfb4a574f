package alerts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/vagus/vagus/alerts/notify"
	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/store"
)

// group is the consumer group whose one member evaluates.
const group = "alerts"

const eventVersion = 1

// event is one record of the control topic, and has one of its optional fields. docs/formats.md describes it.
type event struct {
	Version int            `json:"version"`
	Alert   *notify.Alert  `json:"alert,omitempty"`
	Silence *Silence       `json:"silence,omitempty"`
	Notice  *notify.Notice `json:"notice,omitempty"`
	// Settled is the id of a notice that was delivered, or given up.
	Settled string `json:"settled,omitempty"`
}

func records(events ...event) ([]queue.Record, error) {
	all := make([]queue.Record, len(events))
	for i, e := range events {
		e.Version = eventVersion
		value, err := json.Marshal(e)
		if err != nil {
			return nil, err
		}
		all[i] = queue.Record{Topic: queue.Control, Kind: queue.KindAlerts, Tenant: store.DefaultTenant, Arrival: time.Now(), Value: value}
	}
	return all, nil
}

type alertKey struct{ tenant, rule, labels string }

func keyOf(alert *notify.Alert) alertKey {
	return alertKey{alert.Tenant, alert.Rule, alert.Fingerprint()}
}

// state is what the events add up to.
type state struct {
	alerts   map[alertKey]notify.Alert // pending and firing
	silences map[string]Silence
	told     map[alertKey]map[string]told // by receiver
	unsent   []*notify.Notice             // the oldest first
	history  history
}

// told is an alert that a receiver has been told is firing.
type told struct {
	notify.Alert // as it is now
	group        map[string]string
	diagnosis    map[string]string
	at           time.Time
}

func (s *state) apply(e event, arrival time.Time) {
	s.history.begin(arrival)
	switch {
	case e.Alert != nil:
		s.applyAlert(*e.Alert)
	case e.Silence != nil:
		s.silences[e.Silence.ID] = *e.Silence
		maps.DeleteFunc(s.silences, func(_ string, silence Silence) bool { return !silence.Until.After(arrival) })
	case e.Notice != nil:
		s.unsent = append(s.unsent, e.Notice)
		for _, alert := range e.Notice.Alerts {
			s.applyTold(e.Notice, alert)
		}
	default:
		s.unsent = slices.DeleteFunc(s.unsent, func(n *notify.Notice) bool { return n.ID == e.Settled })
	}
}

func (s *state) applyTold(notice *notify.Notice, alert notify.Alert) {
	key := keyOf(&alert)
	if s.told[key] == nil {
		s.told[key] = map[string]told{}
	}
	if s.told[key][notice.Receiver] = (told{alert, notice.Group, notice.Diagnosis, notice.Created}); alert.State != notify.Firing {
		delete(s.told[key], notice.Receiver)
	}
	if len(s.told[key]) == 0 {
		delete(s.told, key)
	}
}

func (s *state) applyAlert(alert notify.Alert) {
	key := keyOf(&alert)
	s.history.note(s.alerts[key], alert)
	if s.alerts[key] = alert; alert.State == notify.Resolved {
		delete(s.alerts, key)
	}
	for receiver, t := range s.told[key] {
		if alert.State != notify.Pending && (alert.State == notify.Firing || t.State == notify.Firing) {
			t.Alert = alert
			s.told[key][receiver] = t
		}
	}
}

// clone returns what a round needs of the state, which it may then change.
func (s *state) clone() *state {
	c := &state{alerts: maps.Clone(s.alerts), silences: maps.Clone(s.silences), told: maps.Clone(s.told), unsent: slices.Clone(s.unsent)}
	for key, receivers := range c.told {
		c.told[key] = maps.Clone(receivers)
	}
	return c
}

// ledger reads the control topic into a state. Every node has one, so any can answer.
type ledger struct {
	queue queue.Queue

	mu     sync.Mutex
	cursor queue.Cursor
	state  state
	fault  error // that makes the state unusable
}

func newLedger(q queue.Queue) *ledger {
	return &ledger{queue: q, state: state{alerts: map[alertKey]notify.Alert{}, silences: map[string]Silence{}, told: map[alertKey]map[string]told{}}}
}

// read lends use the state with every event that was written before the call.
func (l *ledger) read(ctx context.Context, use func(*state)) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	progress, err := l.queue.Progress(ctx, group, queue.Control)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cursor == nil {
		if l.cursor, err = l.queue.Follow(context.WithoutCancel(ctx), queue.Control, 0, 0); err != nil {
			return err
		}
	}
	for l.fault == nil && l.cursor.Offset() < progress[0].End {
		if err := l.readNext(ctx); err != nil {
			return err
		}
	}
	if l.fault == nil {
		use(&l.state)
	}
	return l.fault
}

func (l *ledger) readNext(ctx context.Context) error {
	// What is left may be only a transaction's marker, which the cursor passes without returning.
	briefly, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	record, err := l.cursor.Next(briefly)
	if errors.Is(err, context.DeadlineExceeded) {
		return ctx.Err()
	} else if err != nil || record.Kind != queue.KindAlerts {
		return err
	}
	var e event
	switch err := json.Unmarshal(record.Value, &e); {
	case e.Version > eventVersion:
		l.fault = fmt.Errorf("the alerts' state has format %d, but this release reads up to %d; run a newer release", e.Version, eventVersion)
	case err != nil:
		return fmt.Errorf("record %d of the control topic is damaged, and is passed: %w", record.Offset, err)
	default:
		l.state.apply(e, record.Arrival)
	}
	return nil
}

// append writes an event that any node may write.
func (l *ledger) append(ctx context.Context, e event) error {
	encoded, err := records(e)
	if err != nil {
		return err
	}
	return l.queue.Append(ctx, encoded)
}

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fault = errors.New("the server is stopping"); l.cursor != nil {
		_ = l.cursor.Close() // it only read
	}
}
