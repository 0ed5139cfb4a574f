package queue

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/binio"
)

// Seen remembers the hashes of records, so that a queue can tell a copy. It goes by the records'
// own arrival times, so a replay gives the same answers. It is not safe for concurrent use.
type Seen struct {
	importWindow time.Duration
	imports      map[Hash]time.Time
	live         []generation // the oldest first
}

// generation holds about a minute of hashes, which then expire together.
type generation struct {
	first, last time.Time
	hashes      map[Hash]struct{}
}

// NewSeen remembers imports for importWindow, and other records for at least ResendWindow.
func NewSeen(importWindow time.Duration) *Seen {
	return &Seen{importWindow: importWindow, imports: map[Hash]time.Time{}}
}

// Admit remembers a record, and reports whether to deliver it. It sets FirstArrival on a repeated import.
func (s *Seen) Admit(record *Record) bool {
	if s.Has(record) {
		return record.Source == Import
	}
	s.Add(record)
	return true
}

// Has reports whether the record is a copy. It sets FirstArrival on a repeated import.
func (s *Seen) Has(record *Record) bool {
	if record.Source != Import {
		return slices.ContainsFunc(s.live, func(g generation) bool {
			_, found := g.hashes[record.Hash]
			return found && record.Arrival.Sub(g.last) <= ResendWindow
		})
	}
	first, found := s.imports[record.Hash]
	if !found || record.Arrival.Sub(first) > s.importWindow {
		return false
	}
	record.FirstArrival = first
	return true
}

// Add remembers a record that is not a copy.
func (s *Seen) Add(record *Record) {
	switch {
	case record.Hash == Hash{}:
	case record.Source == Import:
		s.imports[record.Hash] = record.Arrival
	default:
		if len(s.live) == 0 || record.Arrival.Sub(s.live[len(s.live)-1].first).Abs() >= time.Minute {
			s.forget(record.Arrival)
			s.live = append(s.live, generation{first: record.Arrival, hashes: map[Hash]struct{}{}})
		}
		newest := &s.live[len(s.live)-1]
		newest.hashes[record.Hash] = struct{}{}
		if record.Arrival.After(newest.last) {
			newest.last = record.Arrival
		}
	}
}

func (s *Seen) forget(now time.Time) {
	s.live = slices.DeleteFunc(s.live, func(g generation) bool { return now.Sub(g.last) > ResendWindow })
	maps.DeleteFunc(s.imports, func(_ Hash, first time.Time) bool { return now.Sub(first) > s.importWindow })
}

// Expiry is when the record's hash is no longer needed.
func (s *Seen) Expiry(record *Record) time.Time {
	if record.Source == Import {
		return record.Arrival.Add(s.importWindow)
	}
	return record.Arrival.Add(ResendWindow)
}

// AppendMark encodes what Load needs to remember a record.
func AppendMark(b []byte, record *Record) []byte {
	b = append(append(b, record.Hash[:]...), byte(record.Source))
	return binary.AppendVarint(b, record.Arrival.UnixMilli())
}

// Load remembers the marks that are still needed at now, and returns when the last one expires.
func (s *Seen) Load(marks []byte, now time.Time) (expiry time.Time, err error) {
	for in := binio.NewReader(marks); in.Len() > 0; {
		var record Record
		copy(record.Hash[:], in.Take(len(record.Hash)))
		record.Source, record.Arrival = Source(in.Uvarint()), time.UnixMilli(in.Varint())
		if in.Err() != nil {
			return expiry, in.Err()
		}
		if until := s.Expiry(&record); until.After(now) {
			s.Add(&record)
			if until.After(expiry) {
				expiry = until
			}
		}
	}
	return expiry, nil
}
