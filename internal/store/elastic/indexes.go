package elastic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/vagus/vagus/internal/remote"
)

const (
	// formatVersion is in the name of each index, so that a new mapping starts new ones.
	formatVersion = 1
	// templateVersion rises with any change to the template; an older release leaves a newer one alone.
	templateVersion = 1

	dayLayout = "2006.01.02"
	day       = 24 * time.Hour
)

func (s *Store) templateName() string {
	return fmt.Sprintf("%s-traces-v%d", s.options.Settings.Prefix, formatVersion)
}

func (s *Store) allIndexes() []string { return []string{s.templateName() + "-*"} }

// tenantPrefix spells a tenant without capitals, which a name cannot have, or dashes,
// with which one tenant's pattern could match another's indexes.
func (s *Store) tenantPrefix(tenant string) string {
	var spelled strings.Builder
	for _, r := range tenant {
		if r == '_' || unicode.IsUpper(r) {
			spelled.WriteByte('@')
		} else if r == '-' {
			r = '_'
		}
		spelled.WriteRune(unicode.ToLower(r))
	}
	return s.templateName() + "-" + spelled.String() + "-"
}

func (s *Store) index(tenant string, arrival time.Time) string {
	return s.tenantPrefix(tenant) + arrival.UTC().Format(dayLayout)
}

// template has a fixed mapping: attribute keys are values, never fields.
func (s *Store) template() object {
	word, filter := object{"type": "keyword"}, object{"type": "keyword", "doc_values": false}
	date, number := object{"type": "date", "format": "epoch_millis"}, object{"type": "long"}
	return object{
		"index_patterns": s.allIndexes(), "version": templateVersion,
		// Templates that overlap must differ in priority, and one prefix may extend another.
		"priority": 300 + len(s.options.Settings.Prefix),
		"template": object{
			"settings": object{
				"number_of_shards":     s.options.Settings.Shards,
				"auto_expand_replicas": fmt.Sprintf("0-%d", s.options.Settings.Replicas),
			},
			"mappings": object{"dynamic": false, "properties": object{
				"@timestamp": date, "last_start": date, "arrival": date,
				"tenant": word, "trace_id": word, "root_service": word, "root_operation": word,
				"services": word, "operations": word, "error_services": word, "status": word, "kept_for": word,
				"attributes": filter, "duration_ms": object{"type": "double"}, "spans": object{"type": "integer"},
				"partition": object{"type": "integer"}, "piece": object{"type": "long", "index": false},
				"longest_us": number, "service_longest": object{"type": "long", "doc_values": false},
			}},
		},
	}
}

// Prepare installs the template. A process that only reads need not call it.
func (s *Store) Prepare(ctx context.Context) error {
	installed, err := s.installedTemplate(ctx)
	if err != nil || installed > templateVersion {
		return err
	}
	_, err = call[struct{}](ctx, s, esapi.IndicesPutIndexTemplateRequest{Name: s.templateName(), Body: encode(s.template())})
	// An administrator may have installed it for a user who cannot.
	if installed == templateVersion && remote.IsMisconfigured(err) {
		return nil
	}
	return err
}

// installedTemplate returns its version, or 0.
func (s *Store) installedTemplate(ctx context.Context) (int, error) {
	reply, err := call[struct {
		Templates []struct {
			Template struct{ Version int } `json:"index_template"`
		} `json:"index_templates"`
	}](ctx, s, esapi.IndicesGetIndexTemplateRequest{Name: s.templateName()})
	if len(reply.Templates) > 0 {
		return reply.Templates[0].Template.Version, nil
	}
	if statusOf(err) == http.StatusNotFound {
		err = nil
	}
	return 0, err
}

// createIndex makes sure that a document is never the one to make its index, which
// a server may forbid, and would get wrong if the template had gone.
func (s *Store) createIndex(ctx context.Context, name string) error {
	if installed, err := s.installedTemplate(ctx); err != nil {
		return err
	} else if installed == 0 {
		if err := s.Prepare(ctx); err != nil {
			return err
		}
	}
	return s.create(ctx, esapi.IndicesCreateRequest{Index: name})
}

func (s *Store) create(ctx context.Context, request esapi.IndicesCreateRequest) error {
	_, err := call[struct{}](ctx, s, request)
	if f, ok := errors.AsType[*failure](err); ok && f.Type == "resource_already_exists_exception" {
		return nil
	}
	return err
}

func (s *Store) stateIndex() string { return s.options.Settings.Prefix + "-state" }

// Horizon implements store.Traces.
func (s *Store) Horizon(ctx context.Context) (time.Time, error) {
	reply, err := call[struct {
		Source struct{ Horizon time.Time } `json:"_source"`
	}](ctx, s, esapi.GetRequest{Index: s.stateIndex(), DocumentID: "horizon"})
	if statusOf(err) == http.StatusNotFound {
		err = nil
	}
	return reply.Source.Horizon, err
}

// Expire implements store.Traces. It deletes a day's index once all in it is older than the retention.
func (s *Store) Expire(ctx context.Context, now time.Time) error {
	indexes, err := call[map[string]struct{}](ctx, s, esapi.IndicesGetAliasRequest{Index: s.allIndexes()})
	if err != nil {
		return err
	}
	horizon := now.Add(-s.options.Retention).Truncate(day)
	expired := slices.DeleteFunc(slices.Collect(maps.Keys(indexes)), func(name string) bool {
		date, err := time.Parse(dayLayout, name[strings.LastIndexByte(name, '-')+1:])
		return err != nil || !date.Before(horizon)
	})
	if len(expired) == 0 {
		return nil
	}
	if err := s.raiseHorizon(ctx, horizon); err != nil {
		return err
	}
	for names := range slices.Chunk(expired, 20) {
		if _, err := call[struct{}](ctx, s, esapi.IndicesDeleteRequest{Index: names, IgnoreUnavailable: new(true)}); err != nil {
			return err
		}
	}
	return nil
}

// raiseHorizon uses the time as the document's version, so that it never falls.
func (s *Store) raiseHorizon(ctx context.Context, horizon time.Time) error {
	layout := object{"settings": object{"auto_expand_replicas": "0-1"}, "mappings": object{"enabled": false}}
	if err := s.create(ctx, esapi.IndicesCreateRequest{Index: s.stateIndex(), Body: encode(layout)}); err != nil {
		return err
	}
	_, err := call[struct{}](ctx, s, esapi.IndexRequest{
		Index: s.stateIndex(), DocumentID: "horizon", Body: encode(object{"horizon": horizon.UTC()}),
		Version: new(int(horizon.Unix())), VersionType: "external_gte",
	})
	if statusOf(err) == http.StatusConflict {
		return nil
	}
	return err
}
