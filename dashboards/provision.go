package dashboards

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/vagus/vagus/internal/remote"
)

const (
	prometheusName, prometheusUID = "Vagus metrics", "vagus-prometheus"
	influxName, influxUID         = "Vagus InfluxDB", "vagus-influxdb"
	tempoUID                      = "vagus-tempo"
	folderName, folderUID         = "Vagus", "vagus"
)

// Setup says how Grafana reaches its data.
type Setup struct {
	VagusURL string
	// VagusToken is a token with the read scope. In files it may be a variable for Grafana to fill in, as in $VAGUS_TOKEN.
	VagusToken string
	// InfluxURL, if set, adds the data source and the dashboard for InfluxDB.
	InfluxURL, InfluxBucket, InfluxToken string
}

// dataSource has the same fields in a provisioning file and in Grafana's API.
type dataSource struct {
	Name     string            `json:"name" yaml:"name"`
	UID      string            `json:"uid" yaml:"uid"`
	Type     string            `json:"type" yaml:"type"`
	Access   string            `json:"access" yaml:"access"`
	URL      string            `json:"url" yaml:"url"`
	Settings sourceSettings    `json:"jsonData" yaml:"jsonData"`
	Secrets  map[string]string `json:"secureJsonData,omitempty" yaml:"secureJsonData,omitempty"`
}

type sourceSettings struct {
	TimeInterval string              `json:"timeInterval,omitempty" yaml:"timeInterval,omitempty"`
	Exemplars    []map[string]string `json:"exemplarTraceIdDestinations,omitempty" yaml:"exemplarTraceIdDestinations,omitempty"`
	ServiceMap   map[string]string   `json:"serviceMap,omitempty" yaml:"serviceMap,omitempty"`
	Database     string              `json:"dbName,omitempty" yaml:"dbName,omitempty"`
	HeaderName   string              `json:"httpHeaderName1,omitempty" yaml:"httpHeaderName1,omitempty"`
}

func (s Setup) dataSources() []dataSource {
	source := func(name, uid, kind, url, scheme, token string, settings sourceSettings) dataSource {
		d := dataSource{Name: name, UID: uid, Type: kind, Access: "proxy", URL: url, Settings: settings}
		if token != "" {
			d.Settings.HeaderName, d.Secrets = "Authorization", map[string]string{"httpHeaderValue1": scheme + " " + token}
		}
		return d
	}
	vagus := strings.TrimSuffix(s.VagusURL, "/")
	sources := []dataSource{
		source(prometheusName, prometheusUID, "prometheus", vagus+"/prometheus", "Bearer", s.VagusToken,
			sourceSettings{TimeInterval: "10s", Exemplars: []map[string]string{{"name": "trace_id", "datasourceUid": tempoUID}}}),
		source("Vagus traces", tempoUID, "tempo", vagus+"/tempo", "Bearer", s.VagusToken, sourceSettings{ServiceMap: map[string]string{"datasourceUid": prometheusUID}}),
	}
	if s.InfluxURL != "" {
		sources = append(sources, source(influxName, influxUID, "influxdb", s.InfluxURL, "Token", s.InfluxToken, sourceSettings{Database: s.InfluxBucket}))
	}
	return sources
}

func (s Setup) boards() []Board {
	return slices.DeleteFunc(Boards(), func(b Board) bool { return b.InfluxQL && s.InfluxURL == "" })
}

// Write fills a folder that Grafana will see as provisioning, which is usually /etc/grafana/provisioning.
// It returns the files' paths.
func (s Setup) Write(dir, provisioning string) (paths []string, err error) {
	type provider struct {
		Name, Type, Folder string
		Options            map[string]string
	}
	files := map[string][]byte{}
	files["datasources/vagus.yaml"], err = yaml.Marshal(struct {
		APIVersion  int `yaml:"apiVersion"`
		DataSources []dataSource
	}{1, s.dataSources()})
	if err != nil {
		return nil, err
	}
	files["dashboards/vagus.yaml"], err = yaml.Marshal(struct {
		APIVersion int `yaml:"apiVersion"`
		Providers  []provider
	}{1, []provider{{folderUID, "file", folderName, map[string]string{"path": provisioning + "/dashboards/vagus"}}}})
	for _, board := range s.boards() {
		if err == nil {
			files["dashboards/vagus/"+board.UID+".json"], err = board.JSON()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o755)
		}
		if err == nil {
			paths, err = append(paths, path), os.WriteFile(path, files[name], 0o644)
		}
	}
	return paths, err
}

// Grafana is a running one, with the token of a service account that may edit data sources and dashboards.
type Grafana struct{ URL, Token string }

// Push creates or replaces the data sources, the folder and the dashboards. It returns the dashboards' titles.
func (s Setup) Push(ctx context.Context, g Grafana) (titles []string, err error) {
	for _, source := range s.dataSources() {
		if err := ensure(ctx, g, "/api/datasources", "/api/datasources/uid/"+source.UID, source, true); err != nil {
			return nil, fmt.Errorf("data source %s: %w", source.Name, err)
		}
	}
	if err := ensure(ctx, g, "/api/folders", "/api/folders/"+folderUID, map[string]string{"uid": folderUID, "title": folderName}, false); err != nil {
		return nil, fmt.Errorf("folder %s: %w", folderName, err)
	}
	for _, board := range s.boards() {
		model, err := board.JSON()
		if err == nil {
			_, err = call(ctx, g, http.MethodPost, "/api/dashboards/db", struct {
				Dashboard json.RawMessage `json:"dashboard"`
				FolderUID string          `json:"folderUid"`
				Overwrite bool            `json:"overwrite"`
			}{model, folderUID, true})
		}
		if err != nil {
			return titles, fmt.Errorf("dashboard %s: %w", board.Title, err)
		}
		titles = append(titles, board.Title)
	}
	return titles, nil
}

// ensure posts a thing to its collection if it is not at its own path yet, and may otherwise replace it.
func ensure[T any](ctx context.Context, g Grafana, collection, path string, thing T, replace bool) error {
	status, err := call(ctx, g, http.MethodGet, path, thing)
	switch {
	case status == http.StatusNotFound:
		_, err = call(ctx, g, http.MethodPost, collection, thing)
	case err == nil && replace:
		_, err = call(ctx, g, http.MethodPut, path, thing)
	}
	return err
}

func call[T any](ctx context.Context, g Grafana, method, path string, thing T) (status int, err error) {
	var body []byte
	if method != http.MethodGet {
		if body, err = json.Marshal(thing); err != nil {
			return 0, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(g.URL, "/")+path, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + g.Token}, "Content-Type": {"application/json"}}
	// A redirect is to a sign-in page or another address, and following it would drop the body.
	client := http.Client{Timeout: time.Minute, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if reply, _ := io.ReadAll(io.LimitReader(response.Body, 4096)); response.StatusCode/100 != 2 {
		err = fmt.Errorf("the answer to %s %s was %s: %s", method, path, response.Status, remote.Excerpt(reply))
	}
	return response.StatusCode, err
}
