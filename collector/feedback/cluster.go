package feedback

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/steer"
)

// In a cluster, each node puts the reports that it gets on the feedback topic, and
// answers from the plans that it reads there. The member of this consumer group
// that is given the control topic's one partition makes those plans.
const (
	group         = "controller"
	sendInterval  = 100 * time.Millisecond
	recordBytes   = 512 << 10
	maxOutbox     = 10_000
	messageFormat = 1
)

// election is what a node knows of who leads. The Service's lock guards it.
type election struct {
	epoch  int64  // one more than the offset of the latest claim
	latest string // that claim
	own    string // this node's claim, while it holds the partition
}

func (e *election) leadingEpoch() int64 {
	if e.own != "" && e.own == e.latest {
		return e.epoch
	}
	return 0
}

func (s *Service) noteClaim(claim string, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.options.Shared {
		s.latest, s.epoch = claim, offset+1
	}
}

func (s *Service) setOwnClaim(claim string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.own = claim
}

func (s *Service) stand(ctx context.Context) error {
	return s.options.Queue.Consume(ctx, group, queue.Control, func(ctx context.Context, partition queue.Claim) error {
		claim := rand.Text()
		s.setOwnClaim(claim)
		defer s.setOwnClaim("")
		// A commit fails if the partition has moved on, so a deposed node cannot claim.
		record := queue.Record{Topic: queue.Control, Kind: queue.KindClaim, Tenant: "default", Arrival: time.Now(), Value: []byte(claim)}
		if err := partition.Commit(ctx, partition.Position(), []queue.Record{record}); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	})
}

// message is a record of the feedback topic.
type message struct {
	Format  int               `json:"format"`
	Reports []json.RawMessage `json:"reports,omitempty"`
	Plan    *Plan             `json:"plan,omitempty"`
}

// post queues a report for the feedback topic.
func (s *Service) post(tenant string, report *steer.Report) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.outbox[tenant]) >= maxOutbox || len(s.outbox) >= maxTenants {
		return queue.ErrUnavailable
	}
	s.outbox[tenant] = append(s.outbox[tenant], report)
	return nil
}

func (s *Service) sendReports(ctx context.Context) {
	s.mu.Lock()
	outbox := s.outbox
	s.outbox = map[string][]*steer.Report{}
	s.mu.Unlock()
	var records []queue.Record
	for tenant, reports := range outbox {
		var batch message
		size := 0
		for _, report := range reports {
			encoded, _ := json.Marshal(report) // it came as JSON
			if size += len(encoded); size > recordBytes && len(batch.Reports) > 0 {
				records, batch, size = batch.appendTo(records, tenant, queue.KindReports), message{}, len(encoded)
			}
			batch.Reports = append(batch.Reports, encoded)
		}
		records = batch.appendTo(records, tenant, queue.KindReports)
	}
	s.send(ctx, records)
}

func (s *Service) publish(ctx context.Context, plans map[string]*Plan) {
	var records []queue.Record
	for tenant, plan := range plans {
		records = message{Plan: plan}.appendTo(records, tenant, queue.KindPlan)
	}
	s.send(ctx, records)
}

func (m message) appendTo(records []queue.Record, tenant string, kind queue.Kind) []queue.Record {
	m.Format = messageFormat
	value, _ := json.Marshal(m) // an empty value is counted by its readers
	return append(records, queue.Record{Topic: queue.Feedback, Kind: kind, Tenant: tenant, Arrival: time.Now(), Value: value})
}

// send tries once: by a second try, there is fresher news.
func (s *Service) send(ctx context.Context, records []queue.Record) {
	ctx, cancel := context.WithTimeout(ctx, maxTransit)
	defer cancel()
	if len(records) > 0 && s.options.Queue.Append(ctx, records) != nil {
		s.options.Stats.Dropped(stats.Records, "feedback_unsent", len(records))
	}
}

func (s *Service) followFeedback(ctx context.Context) {
	s.persist(ctx, "read reports and plans", func(ctx context.Context) error {
		end, err := s.end(ctx, queue.Feedback)
		if err != nil {
			return err
		}
		cursor, err := s.options.Queue.Follow(ctx, queue.Feedback, 0, end)
		if err != nil {
			return err
		}
		defer cursor.Close()
		for {
			record, err := cursor.Next(ctx)
			if err != nil {
				return err
			}
			if time.Since(record.Arrival) > maxTransit { // a backlog must not steer live traffic
				s.options.Stats.Dropped(stats.Records, "feedback_stale", 1)
			} else if s.readFeedback(record) != nil {
				s.options.Stats.Dropped(stats.Records, "feedback_refused", 1)
			}
		}
	})
}

func (s *Service) readFeedback(record queue.Record) error {
	var m struct {
		Format  int             `json:"format"`
		Reports []*steer.Report `json:"reports"`
		Plan    *Plan           `json:"plan"`
	}
	if err := json.Unmarshal(record.Value, &m); err != nil {
		return err
	}
	if m.Format != messageFormat {
		return fmt.Errorf("unknown format %d", m.Format)
	}
	if m.Plan != nil {
		s.adopt(record.Tenant, m.Plan)
	}
	var refused error
	for _, report := range m.Reports {
		if err := s.observe(record.Tenant, report, record.Arrival); err != nil {
			refused = err
		}
	}
	return refused
}
