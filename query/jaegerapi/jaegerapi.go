// Package jaegerapi serves Jaeger's two HTTP APIs, the old and v3, as Grafana and the Jaeger UI call them.
package jaegerapi

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/go-faster/jx"

	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/servicemap"
	"github.com/vagus/vagus/query/traceapi"
	"github.com/vagus/vagus/query/traceql"
	"github.com/vagus/vagus/query/traces"
)

// API answers for the tenant in each request's context.
type API struct {
	Traces *traces.Reader
	Map    servicemap.Reader
}

// Register adds the routes under /jaeger/.
func (a API) Register(mux *http.ServeMux) {
	for path, handler := range map[string]oldHandler{
		"services": a.services, "services/{service}/operations": a.operationNames, "operations": a.operations,
		"traces/{id}": a.trace, "traces": a.search, "dependencies": a.dependencies,
	} {
		mux.Handle("GET /jaeger/api/"+path, handler)
	}
	for path, handler := range map[string]v3Handler{
		"services": a.servicesV3, "operations": a.operationsV3, "traces/{id}": a.traceV3, "traces": a.searchV3,
	} {
		mux.Handle("GET /jaeger/api/v3/"+path, handler)
	}
}

// reply is the old API's envelope. A handler writes the items of its data.
type reply struct {
	*jx.Encoder
	total  int
	faults []fault
}

type fault struct {
	code             int
	message, traceID string
}

type oldHandler func(*reply, *http.Request) error

func (h oldHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e, status := reply{Encoder: jx.GetEncoder()}, http.StatusOK
	defer recycle(e.Encoder)
	e.ObjStart()
	e.FieldStart("data")
	e.ArrStart()
	if err := h(&e, r); err != nil {
		status = httpapi.StatusOf(err)
		e.total, e.faults = 0, []fault{{code: status, message: err.Error()}}
		e.Reset()
		e.ObjStart()
		e.FieldStart("data")
		e.Null()
	} else {
		e.ArrEnd()
	}
	e.Field("total", func(j *jx.Encoder) { j.Int(e.total) })
	e.Field("limit", func(j *jx.Encoder) { j.Int(0) })
	e.Field("offset", func(j *jx.Encoder) { j.Int(0) })
	e.FieldStart("errors")
	writeList(e.Encoder, e.faults, func(f fault) {
		e.ObjStart()
		if f.traceID != "" {
			writeText(e.Encoder, "traceID", f.traceID)
		} else {
			e.Field("code", func(j *jx.Encoder) { j.Int(f.code) })
		}
		writeText(e.Encoder, "msg", f.message)
		e.ObjEnd()
	})
	e.ObjEnd()
	httpapi.Write(w, status, "application/json", e.Bytes())
}

// recycle leaves a buffer that one large reply grew to the garbage collector.
func recycle(e *jx.Encoder) {
	if cap(e.Bytes()) <= 4<<20 {
		jx.PutEncoder(e)
	}
}

func (a API) services(e *reply, r *http.Request) error {
	services, err := a.Traces.Services(r.Context(), access.Tenant(r.Context()))
	for _, service := range services {
		e.Str(service)
	}
	e.total = len(services)
	return err
}

func (a API) operationNames(e *reply, r *http.Request) error {
	operations, err := a.Traces.Operations(r.Context(), access.Tenant(r.Context()), r.PathValue("service"))
	for _, operation := range slices.CompactFunc(operations, func(a, b traces.KindedName) bool { return a.Name == b.Name }) {
		e.Str(operation.Name)
		e.total++
	}
	return err
}

func (a API) operations(e *reply, r *http.Request) (err error) {
	e.total, err = a.writeOperations(e.Encoder, r, r.FormValue("spanKind"))
	return err
}

func (a API) writeOperations(e *jx.Encoder, r *http.Request, kind string) (count int, err error) {
	service := r.FormValue("service")
	if service == "" {
		return 0, httpapi.Errorf(http.StatusBadRequest, "parameter 'service' is required")
	}
	operations, err := a.Traces.Operations(r.Context(), access.Tenant(r.Context()), service)
	for _, operation := range operations {
		if kind == "" || kind == operation.Kind {
			e.ObjStart()
			writeText(e, "name", operation.Name)
			writeText(e, "spanKind", operation.Kind)
			e.ObjEnd()
			count++
		}
	}
	return count, err
}

func (a API) trace(e *reply, r *http.Request) error {
	tree, err := a.Traces.Lookup(r.Context(), access.Tenant(r.Context()), r.PathValue("id"))
	if err == nil {
		writeTrace(e.Encoder, tree)
	}
	return err
}

func (a API) search(e *reply, r *http.Request) error {
	parameters := &traceapi.Parameters{Values: r.URL.Query()}
	if parameters.Has("traceID") {
		return a.tracesByID(e, r, parameters.Values["traceID"])
	}
	err := a.find(r.Context(), oldSearch(parameters), func(tree *traces.Tree) int {
		writeTrace(e.Encoder, tree)
		return len(e.Bytes())
	})
	if traceql.CutShort(err) {
		e.faults = append(e.faults, fault{code: http.StatusPartialContent, message: err.Error()})
		return nil
	}
	return err
}

func (a API) tracesByID(e *reply, r *http.Request, ids []string) error {
	for _, id := range ids {
		if len(e.Bytes()) > traceql.MaxResultBytes {
			return httpapi.BadRequest(traceql.ErrTooLarge)
		}
		switch tree, err := a.Traces.Lookup(r.Context(), access.Tenant(r.Context()), id); {
		case errors.Is(err, store.ErrNotFound):
			e.faults = append(e.faults, fault{message: err.Error(), traceID: id})
		case err != nil:
			return err
		default:
			writeTrace(e.Encoder, tree)
		}
	}
	return nil
}

func (a API) dependencies(e *reply, r *http.Request) error {
	parameters := &traceapi.Parameters{Values: r.URL.Query()}
	end := parameters.Unix("endTs", time.Millisecond, time.Now())
	lookback := parameters.Unix("lookback", time.Millisecond, time.Unix(24*60*60, 0)).Sub(time.Unix(0, 0))
	if parameters.Err != nil {
		return parameters.Err
	}
	dependencies, err := a.Map.Dependencies(r.Context(), access.Tenant(r.Context()), store.Range{Start: end.Add(-lookback), End: end})
	for _, dependency := range dependencies {
		if only := parameters.Get("service"); only == "" || only == dependency.Caller || only == dependency.Callee {
			e.ObjStart()
			writeText(e.Encoder, "parent", dependency.Caller)
			writeText(e.Encoder, "child", dependency.Callee)
			e.Field("callCount", func(j *jx.Encoder) { j.Int64(dependency.Calls) })
			e.ObjEnd()
		}
	}
	return err
}
