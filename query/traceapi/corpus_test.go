//go:build corpus

package traceapi_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vagus/vagus/agent/importer"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/query/querytest"
	"github.com/vagus/vagus/query/traceql"
	"github.com/vagus/vagus/query/traces"
	"github.com/vagus/vagus/query/why"
)

const corpus = "../../../shared/corpus/"

func load(t *testing.T, path string) (api http.Handler, spans []otlp.Span, file []byte) {
	t.Helper()
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	reader := importer.New(func(_ importer.Signal, request []byte) error {
		decoded, err := new(otlp.Decoder).Decode(bytes.Clone(request))
		spans = append(spans, decoded...)
		return err
	})
	if err := reader.Read(bytes.NewReader(file)); err != nil {
		t.Fatal(err)
	}
	return serve(t, spans...), spans, file
}

func TestCriticalPathsAreThoseOfCRISP(t *testing.T) {
	paths, _ := filepath.Glob(corpus + "jaeger-json/crisp/*.json")
	if len(paths) == 0 {
		t.Fatal("the corpus is missing")
	}
	for _, path := range paths {
		api, spans, file := load(t, path)
		// The expected times stand in one of two places; reading the other one fails.
		var early struct{ Testing []map[string]float64 }
		var late struct {
			Testing struct{ OpTimeExclusive map[string]float64 }
		}
		if json.Unmarshal(file, &late) == nil {
			early.Testing = append(early.Testing, late.Testing.OpTimeExclusive)
		} else if err := json.Unmarshal(file, &early); err != nil {
			t.Fatal(err)
		}
		got := map[string]float64{}
		for _, o := range querytest.GetJSON[[]traces.OperationTime](t, api, "/api/v1/traces/"+spans[0].TraceID.String()+"/critical-path") {
			got[fmt.Sprintf("[%s] %s", o.Service, o.Operation)] = math.Round(o.SelfMs * 1000)
		}
		if !maps.Equal(got, early.Testing[0]) {
			t.Errorf("%s: got %v, want %v", path, got, early.Testing[0])
		}
	}
}

func TestTheHotRODPair(t *testing.T) {
	for name, services := range map[string][]string{"positive": {"frontend", "driver"}, "near_miss": {"frontend"}} {
		api, _, _ := load(t, corpus+"otlp-json-traces/hotrod-n_plus_one_"+name+".json")
		for _, service := range services {
			findings := querytest.GetJSON[why.Answer](t, api, "/api/v1/why?since=all&service="+service).Findings
			found := len(findings) > 0 && findings[0].Kind == why.NPlusOne && findings[0].Service == "redis-manual" && findings[0].Operation == "GetDriver"
			if name == "positive" && !found || name == "near_miss" && len(findings) > 0 {
				t.Errorf("%s, %s: %+v", name, service, findings)
			}
		}
	}
}

func TestTheAstronomyShop(t *testing.T) {
	api, _, _ := load(t, corpus+"otlp-proto-traces/astronomy-shop.pbs.gz")
	var spans, errors int
	all := querytest.GetJSON[traceql.Result](t, api, "/api/v1/traces?since=all&limit=20000").Traces
	for _, hit := range all {
		spans, errors = spans+hit.Spans, errors+hit.ErrorSpans
	}
	if len(all) != 13211 || spans != 64151 || errors != 3869 {
		t.Errorf("got %d traces, %d spans, %d errors", len(all), spans, errors)
	}
	// The cart service was down during the recording.
	findings := querytest.GetJSON[why.Answer](t, api, "/api/v1/why?since=all&service=frontend").Findings
	if !slices.ContainsFunc(findings[:1], func(f why.Finding) bool {
		return f.Kind == why.ErrorOrigin && strings.Contains(f.Operation, "CartService")
	}) {
		t.Errorf("got %+v", findings)
	}
}
