package tempoapi

import (
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/query/traceapi"
	"github.com/vagus/vagus/query/traceql"
)

const scopeIntrinsic = "intrinsic"

type scopeTags struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

// suggester takes q as a filter only if it parses: editors send what has been typed so far.
func (a API) suggester(r *http.Request) (suggester traceql.Suggester, limit int, err error) {
	p := &traceapi.Parameters{Values: r.URL.Query()}
	suggester = traceql.Suggester{Reader: a.Traces, Tenant: access.Tenant(r.Context()), Range: readRange(p)}
	if q := p.Get("q"); q != "{}" {
		suggester.Among, _ = traceql.Parse(q)
	}
	limit = p.Count("limit", math.MaxInt)
	return suggester, limit, p.Err
}

// scopes lists the tags of the scope that the request names, or else of the given ones.
func (a API) scopes(r *http.Request, names ...string) ([]scopeTags, error) {
	suggester, limit, err := a.suggester(r)
	if err != nil {
		return nil, err
	}
	switch scope := r.FormValue("scope"); {
	case scope == scopeIntrinsic || slices.Contains(traceql.Scopes(), scope):
		names = []string{scope}
	case scope != "" && scope != "all" && scope != "none":
		return nil, httpapi.Errorf(http.StatusBadRequest, "scope is %.40q, but must be resource, span, event, link, instrumentation or intrinsic", scope)
	}
	keys, err := suggester.Keys(r.Context())
	keys[scopeIntrinsic] = traceql.Intrinsics()
	scopes := []scopeTags{}
	for _, name := range names {
		if tags := keys[name]; len(tags) > 0 {
			scopes = append(scopes, scopeTags{name, tags[:min(limit, len(tags))]})
		}
	}
	return scopes, err
}

func (a API) tags(w http.ResponseWriter, r *http.Request) error {
	scopes, err := a.scopes(r, "resource", "span")
	if err != nil {
		return err
	}
	names := []string{}
	for _, scope := range scopes {
		names = append(names, scope.Tags...)
	}
	slices.Sort(names)
	return httpapi.WriteJSON(w, http.StatusOK, map[string][]string{"tagNames": slices.Compact(names)})
}

func (a API) tagsV2(w http.ResponseWriter, r *http.Request) error {
	scopes, err := a.scopes(r, append(traceql.Scopes(), scopeIntrinsic)...)
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, map[string][]scopeTags{"scopes": scopes})
}

func (a API) valuesOf(r *http.Request, field string) ([]traceql.Value, error) {
	suggester, limit, err := a.suggester(r)
	if err != nil {
		return nil, err
	}
	values, err := suggester.Values(r.Context(), field)
	if _, ok := errors.AsType[*traceql.Error](err); ok {
		err = httpapi.Errorf(http.StatusBadRequest, "invalid tag: %w", err)
	}
	return append([]traceql.Value{}, values[:min(limit, len(values))]...), err
}

func (a API) values(w http.ResponseWriter, r *http.Request) error {
	values, err := a.valuesOf(r, fieldOfTag(r.PathValue("tag")))
	if err != nil {
		return err
	}
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.Text
	}
	return httpapi.WriteJSON(w, http.StatusOK, map[string][]string{"tagValues": slices.Compact(texts)})
}

func (a API) valuesV2(w http.ResponseWriter, r *http.Request) error {
	values, err := a.valuesOf(r, r.PathValue("tag"))
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, map[string][]traceql.Value{"tagValues": values})
}
