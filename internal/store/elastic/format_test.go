package elastic

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/sampling"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func offline() *Store {
	return must(newStore(Options{Settings: config.Elasticsearch{URLs: []string{"http://localhost"}, Prefix: "vagus"}}))
}

// Every later release must read this.
func TestVersion1IsRead(t *testing.T) {
	var document source
	must(0, json.Unmarshal([]byte(`{"verdict":[6,36028797018963968,100],"data":"KLUv/SAnOQEACiUSIxIhChABAQEBAQEBAQEBAQEBAQEBEggCAgICAgICAioDcGF5"}`), &document))
	spans := must(offline().unpack(t.Context(), "", &document))
	if want := (sampling.Verdict{Reason: sampling.Error, Threshold: 1 << 55, WholeSince: 100}); document.verdict() != want || len(spans) != 1 || string(spans[0].Name) != "pay" {
		t.Errorf("got %+v and %+v", document.verdict(), spans)
	}
}

func TestNoTenantsPatternMatchesAnothersIndex(t *testing.T) {
	s, tenants := offline(), []string{"a", "A", "a-b", "a_b", "a-2027", "a.b", "a.shadow", "a--"}
	for _, owner := range tenants {
		index := s.index(owner, time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC))
		for _, other := range tenants {
			if strings.HasPrefix(index, s.tenantPrefix(other)) != (other == owner) || index != strings.ToLower(index) {
				t.Errorf("%s, of %s, and the pattern of %s", index, owner, other)
			}
		}
	}
}
