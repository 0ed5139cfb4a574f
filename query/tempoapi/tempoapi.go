// Package tempoapi serves Tempo's HTTP API as Grafana calls it. It follows Tempo's documentation.
package tempoapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/query/traces"
)

// API answers for the tenant in each request's context.
type API struct {
	Traces *traces.Reader
}

// Register adds the routes under /tempo/.
func (a API) Register(mux *http.ServeMux) {
	for path, serve := range map[string]handler{
		"echo":        echo,
		"traces/{id}": a.trace, "v2/traces/{id}": a.traceV2,
		"search":      a.search,
		"search/tags": a.tags, "v2/search/tags": a.tagsV2,
		"search/tag/{tag}/values": a.values, "v2/search/tag/{tag}/values": a.valuesV2,
		"metrics/": refuseMetrics,
	} {
		mux.Handle("GET /tempo/api/"+path, serve)
	}
}

// handler answers an error as plain text, which Grafana shows as it is.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		http.Error(w, err.Error(), httpapi.StatusOf(err))
	}
}

func echo(w http.ResponseWriter, _ *http.Request) error {
	httpapi.Write(w, http.StatusOK, "text/plain; charset=utf-8", []byte("echo"))
	return nil
}

func refuseMetrics(http.ResponseWriter, *http.Request) error {
	return httpapi.Errorf(http.StatusBadRequest, "TraceQL metrics are not supported; query vagus_span_duration_seconds through /prometheus/")
}

const protobuf = "application/protobuf"

func wantsProtobuf(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "protobuf") }

func (a API) trace(w http.ResponseWriter, r *http.Request) error {
	tree, err := a.Traces.Lookup(r.Context(), access.Tenant(r.Context()), r.PathValue("id"))
	if err != nil {
		return err
	}
	if wantsProtobuf(r) {
		httpapi.Write(w, http.StatusOK, protobuf, tree.OTLP())
		return nil
	}
	encoded, err := traceJSON(tree)
	if err == nil {
		httpapi.Write(w, http.StatusOK, "application/json", bytes.Replace(encoded, []byte(`"resourceSpans"`), []byte(`"batches"`), 1))
	}
	return err
}

// traceV2 wraps the trace in a reply that can say that it was cut off.
func (a API) traceV2(w http.ResponseWriter, r *http.Request) error {
	if r.FormValue("q") != "" || r.FormValue("span_pruning") == "true" {
		return httpapi.Errorf(http.StatusBadRequest, "filtering a trace with q or span_pruning is not supported")
	}
	tree, err := a.Traces.Lookup(r.Context(), access.Tenant(r.Context()), r.PathValue("id"))
	if err != nil {
		return err
	}
	var reply struct {
		Trace   json.RawMessage `json:"trace"`
		Status  string          `json:"status,omitempty"`
		Message string          `json:"message,omitempty"`
	}
	if tree.Partial() {
		reply.Status, reply.Message = "PARTIAL", strings.Join(tree.Warnings(), "; ")
	}
	if !wantsProtobuf(r) {
		if reply.Trace, err = traceJSON(tree); err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusOK, reply)
	}
	const fieldTrace, fieldStatus, fieldMessage, statusPartial = 1, 3, 4, 1
	encoded := protowire.AppendBytes(protowire.AppendTag(nil, fieldTrace, protowire.BytesType), tree.OTLP())
	if tree.Partial() {
		encoded = protowire.AppendVarint(protowire.AppendTag(encoded, fieldStatus, protowire.VarintType), statusPartial)
		encoded = protowire.AppendString(protowire.AppendTag(encoded, fieldMessage, protowire.BytesType), reply.Message)
	}
	httpapi.Write(w, http.StatusOK, protobuf, encoded)
	return nil
}

// traceJSON gives protobuf's own JSON, which unlike OTLP's has ids in base64 and enums by name.
func traceJSON(tree *traces.Tree) ([]byte, error) {
	var data tracepb.TracesData
	if err := proto.Unmarshal(tree.OTLP(), &data); err != nil {
		return nil, err
	}
	return protojson.Marshal(&data)
}
