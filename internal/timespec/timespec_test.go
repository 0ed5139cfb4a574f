package timespec

import (
	"testing"
	"time"

	"github.com/vagus/vagus/internal/store"
)

func TestRange(t *testing.T) {
	zone := time.FixedZone("east", 2*3600)
	now, midnight := time.Date(2027, 1, 9, 12, 0, 0, 0, zone), time.Date(2027, 1, 2, 0, 0, 0, 0, zone)
	for given, want := range map[[2]string]store.Range{
		{"", ""}:                       {Start: now.Add(-time.Hour), End: now},
		{"7d", "1.5h"}:                 {Start: now.AddDate(0, 0, -7), End: now.Add(-90 * time.Minute)},
		{"", "2027-01-02"}:             {Start: midnight.Add(-time.Hour), End: midnight},
		{"2027-01-01T22:00:00Z", ""}:   {Start: midnight, End: now},
		{"all", ""}:                    Everything(),
		{"all", "2027-01-02 00:00:00"}: {Start: time.Unix(0, 0), End: midnight},
		{"yesterday", ""}:              {},
		{"1h", "2h"}:                   {},
		{"1h", "all"}:                  {},
	} {
		got, err := Range(given[0], given[1], now)
		if want.End.IsZero() != (err != nil) || err == nil && (!got.Start.Equal(want.Start) || !got.End.Equal(want.End)) {
			t.Errorf("%q gave %v, %v", given, got, err)
		}
	}
}
