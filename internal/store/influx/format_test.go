package influx

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/remote"
	"github.com/vagus/vagus/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Every later release must read these.
func TestVersion1IsRead(t *testing.T) {
	if total := must(decodeTotal("AQYFAAAAAAAAAAhhYmM", time.Time{}, time.Minute)); total.Revision != 3 || total.Lineage != 5 || total.Offset != 4 || string(total.Rollup) != "abc" {
		t.Errorf("got %+v", total)
	}
	if id := seriesID("acme", labels.FromStrings("service", "shop")); id != "5df5b38985771c8445fb5719" {
		t.Errorf("a series' id is now %s", id)
	}
}

func TestCoverHoldsEveryRange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for count := range 60 {
		var ranges []store.Range
		for at := time.Unix(0, 0); len(ranges) < count; {
			start := at.Add(time.Duration(1+random.IntN(5)) * time.Second)
			at = start.Add(time.Second)
			ranges = append(ranges, store.Range{Start: start, End: at})
		}
		few := cover(ranges)
		for _, r := range ranges {
			if len(few) > rangesPerQuery || !holds(few, r.Start) || !holds(few, r.End.Add(-1)) {
				t.Fatalf("%d ranges do not hold %v", len(few), r)
			}
		}
	}
}

func TestAWrongVersionIsNamed(t *testing.T) {
	for version, words := range map[string]string{"1.6.7": "version 1.6.7", "3.0.1": "version 3.0.1", "v2.7.12": "influxdb.org", "": "not InfluxDB"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Influxdb-Version", version) }))
		_, err := Open(t.Context(), Options{Settings: config.InfluxDB{URL: server.URL}})
		if server.Close(); !remote.IsMisconfigured(err) || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gave %v", version, err)
		}
	}
}
