package dashboards

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"go.yaml.in/yaml/v3"

	"github.com/vagus/vagus/query/metrics"
)

// fill puts values in a query, as Grafana does for its variables.
func fill(query, service, step, rateInterval, whole string) string {
	return strings.NewReplacer("$service", service, "$environment", ".*", "$slow", "0.05", "$__interval", step, "$__rate_interval", rateInterval, "$__range", whole).Replace(query)
}

func TestBoardsAreValidAndNoPanelsOverlap(t *testing.T) {
	plugins.RegisterDefaultPlugins()
	uids := map[string]bool{}
	for _, board := range Boards() {
		encoded, err := board.JSON()
		var model dashboard.Dashboard //nolint:staticcheck // the classic model is the one that we write
		if err != nil || uids[board.UID] {
			t.Fatalf("%s: its uid is taken, or %v", board.UID, err)
		}
		uids[board.UID] = true
		// The strict decoder reports success as an empty list of errors, and then leaves the panels unset.
		if faults := fmt.Sprint(model.UnmarshalJSONStrict(encoded)); faults != "" {
			t.Errorf("%s: %s", board.UID, faults)
		}
		if misspelt := bytes.Replace(encoded, []byte(`"gridPos"`), []byte(`"gridPoz"`), 1); fmt.Sprint(model.UnmarshalJSONStrict(misspelt)) == "" {
			t.Error("the strict decoder takes an unknown field")
		}
		if err := errors.Join(json.Unmarshal(encoded, &model), model.Validate()); err != nil {
			t.Fatalf("%s: %v", board.UID, err)
		}
		ids, cells := map[uint32]bool{}, map[[2]uint32]bool{}
		for _, entry := range model.Panels {
			panel, at := entry.Panel, entry.Panel.GridPos
			clash := ids[*panel.Id] || at.X+at.W > 24
			for cell := range at.W * at.H {
				place := [2]uint32{at.X + cell%at.W, at.Y + cell/at.W}
				clash, cells[place] = clash || cells[place], true
			}
			if ids[*panel.Id] = true; clash {
				t.Errorf("%s: %s has a taken id or place", board.UID, *panel.Title)
			}
		}
		if len(ids) != len(board.Panels) {
			t.Errorf("%s has %d of its %d panels", board.UID, len(ids), len(board.Panels))
		}
	}
}

func TestQueriesParse(t *testing.T) {
	for _, board := range (Setup{}).boards() {
		for _, panel := range board.Panels {
			for _, query := range panel.Queries {
				text := fill(query.Expr, ".*", "10s", "40s", "1h")
				if _, err := metrics.NewParser().ParseExpr(text); err != nil || strings.Contains(text, "$") {
					t.Errorf("%s: %s: %v", panel.Title, text, err)
				}
			}
		}
	}
}

func TestProvisioningFiles(t *testing.T) {
	dir := t.TempDir()
	paths, err := Setup{VagusURL: "http://vagus:7470/", VagusToken: "$TOKEN"}.Write(dir, "/etc/grafana/provisioning")
	if err != nil || len(paths) != len(Boards())-1+2 {
		t.Fatalf("got %q, %v", paths, err)
	}
	text, _ := os.ReadFile(filepath.Join(dir, "datasources", "vagus.yaml"))
	var file struct {
		APIVersion  int          `yaml:"apiVersion"`
		DataSources []dataSource `yaml:"datasources"`
	}
	if err := yaml.Unmarshal(text, &file); err != nil || file.APIVersion != 1 || len(file.DataSources) != 2 {
		t.Fatalf("got %s", text)
	}
	metrics, traces := file.DataSources[0], file.DataSources[1]
	if metrics.URL != "http://vagus:7470/prometheus" || metrics.Settings.Exemplars[0]["datasourceUid"] != traces.UID || traces.Secrets["httpHeaderValue1"] != "Bearer $TOKEN" {
		t.Errorf("got %s", text)
	}
}

// Grafana itself is not at hand, so this checks only that the calls are those which its API documents.
func TestPushCreatesWhatIsMissingAndNamesARefusal(t *testing.T) {
	var calls []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.Header.Get("Authorization") != "Bearer good":
			http.Error(w, `{"message":"Invalid API key"}`, http.StatusUnauthorized)
		case r.Method == http.MethodGet && !strings.HasSuffix(r.URL.Path, prometheusUID):
			http.NotFound(w, r)
		case r.Method != http.MethodGet && json.Valid(body):
			calls = append(calls, r.Method+" "+r.URL.Path)
		}
	}))
	defer server.Close()
	if _, err := (Setup{}).Push(t.Context(), Grafana{server.URL, "bad"}); err == nil || !strings.Contains(err.Error(), "Invalid API key") {
		t.Errorf("got %v", err)
	}
	titles, err := Setup{}.Push(t.Context(), Grafana{server.URL, "good"})
	want := []string{"PUT /api/datasources/uid/" + prometheusUID, "POST /api/datasources", "POST /api/folders", "POST /api/dashboards/db"}
	if err != nil || len(calls) != 3+len(titles) || !slices.Equal(slices.Compact(calls), want) {
		t.Errorf("got %q, %v", calls, err)
	}
}
