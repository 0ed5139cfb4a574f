package elastic

import (
	"context"
	"errors"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/vagus/vagus/internal/remote"
)

// Check tries what Vagus needs of the server, on an index of its own that it deletes again.
func Check(ctx context.Context, options Options) []remote.Finding {
	s, err := newStore(options)
	if err != nil {
		return []remote.Finding{{Subject: "connect", Err: err}}
	}
	defer s.Close()
	version, err := s.version(ctx)
	if err != nil {
		return []remote.Finding{{Subject: "connect", Err: err}}
	}
	findings := []remote.Finding{{Subject: "connected to " + version}}
	try := func(subject string, request esapi.Request) {
		_, err := call[struct{}](ctx, s, request)
		findings = append(findings, remote.Finding{Subject: subject, Err: err})
	}

	health, err := call[struct{ Status string }](ctx, s, esapi.ClusterHealthRequest{})
	if health.Status == "red" {
		err = s.named(errors.New("it is red: some shards are missing, so reads and writes may fail"))
	}
	findings = append(findings, remote.Finding{Subject: "the cluster's health", Err: err})

	if installed, err := s.installedTemplate(ctx); installed > 0 || err != nil {
		findings = append(findings, remote.Finding{Subject: "the template " + s.templateName(), Err: err})
	} else {
		try("the template "+s.templateName()+" is missing, and is to be installed",
			esapi.IndicesSimulateTemplateRequest{Name: s.templateName(), Body: encode(s.template())})
	}

	probe := s.options.Settings.Prefix + "-check"
	err = s.create(ctx, esapi.IndicesCreateRequest{Index: probe, Body: encode(object{"settings": object{"number_of_replicas": 0}})})
	if findings = append(findings, remote.Finding{Subject: "create an index", Err: err}); err != nil {
		_, err := s.search(ctx, s.allIndexes(), object{"size": 0})
		return append(findings, remote.Finding{Subject: "search", Err: err})
	}
	try("write", esapi.IndexRequest{Index: probe, Body: encode(object{})})
	try("refresh", esapi.IndicesRefreshRequest{Index: []string{probe}})
	try("search", esapi.SearchRequest{Index: []string{probe}})
	try("list indexes", esapi.IndicesGetAliasRequest{Index: []string{probe}})
	try("delete an index", esapi.IndicesDeleteRequest{Index: []string{probe}})
	return findings
}
