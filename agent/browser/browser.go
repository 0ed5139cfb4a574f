// Package browser serves the script that pages load, and takes its reports.
//
// Anyone can post a report, so a report says little: the service comes from the
// settings, and span names, attribute keys and times are made here.
package browser

import (
	"cmp"
	"context"
	_ "embed" // the script
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/vagus/vagus/agent/internal/route"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/stats"
)

// Prefix starts the paths that the receiver serves.
const Prefix = "/browser/"

const (
	maxReportBytes = 64 << 10
	maxReportSpans = 100
	defaultRate    = 1000
	reports        = "browser_reports"
)

//go:embed vagus.js
var script []byte

// Options are what the receiver needs.
type Options struct {
	Settings config.Inputs
	// Traces and Metrics return nil once an export request is durable.
	Traces, Metrics func(ctx context.Context, request []byte) error
	Stats           *stats.Stats
}

type site struct {
	service, environment string
	scope                *otlp.Scope
	routes               route.Folder
	limiter              *rate.Limiter
}

type receiver struct {
	Options
	byOrigin map[string]*site
}

// New returns the handler for Prefix. It takes no token: pages could not keep one secret.
func New(options Options) (http.Handler, error) {
	r := &receiver{Options: options, byOrigin: map[string]*site{}}
	for _, settings := range options.Settings.Browser {
		routes, err := route.NewFolder(settings.Routes)
		if err != nil {
			return nil, err
		}
		perSecond := cmp.Or(settings.SpansPerSecond, defaultRate)
		s := &site{
			service: settings.Service, environment: options.Settings.Environment, routes: routes,
			limiter: rate.NewLimiter(rate.Limit(perSecond), max(int(2*perSecond), maxReportSpans+1)),
		}
		resource := []otlp.Attribute{otlp.String(otlp.KeyService, s.service), otlp.String("telemetry.sdk.language", "webjs")}
		if s.environment != "" {
			resource = append(resource, otlp.String(otlp.KeyEnvironment, s.environment))
		}
		s.scope = otlp.NewScope(resource...)
		for _, origin := range settings.Origins {
			r.byOrigin[asSent(origin)] = s
		}
	}
	if len(r.byOrigin) == 0 {
		return httpapi.Handler(func(http.ResponseWriter, *http.Request) error {
			return httpapi.Errorf(http.StatusNotFound, "reports from browsers are off; list the pages' origins under inputs.browser")
		}), nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+Prefix+"vagus.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=3600")
		w.Header().Set("Access-Control-Allow-Origin", "*")
		httpapi.Write(w, http.StatusOK, "text/javascript; charset=utf-8", script)
	})
	mux.Handle("POST "+Prefix+"report", httpapi.Handler(r.receive))
	return mux, nil
}

// asSent spells an origin as browsers do.
func asSent(origin string) string {
	origin = strings.ToLower(strings.TrimSuffix(origin, "/"))
	if strings.HasPrefix(origin, "https:") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}

func (r *receiver) receive(w http.ResponseWriter, request *http.Request) error {
	origin := request.Header.Get("Origin")
	s := r.byOrigin[origin]
	if s == nil {
		return r.refuse("origin", http.StatusForbidden, "the origin %.100q is not listed under inputs.browser", origin)
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Vary", "Origin")
	// The first token is taken before any work is done.
	if !s.limiter.Allow() {
		return r.refuse("rate", http.StatusTooManyRequests, "the site is above its spans_per_second")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxReportBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return r.refuse("too_large", http.StatusRequestEntityTooLarge, "a report may have %d KiB", maxReportBytes>>10)
	}
	var sent report
	if err = cmp.Or(err, json.Unmarshal(body, &sent), sent.check()); err != nil {
		return r.refuse("malformed", http.StatusBadRequest, "this is not a report of vagus.js: %w", err)
	}
	now := time.Now()
	if !s.limiter.AllowN(now, max(len(sent.Spans)-1, 0)) {
		return r.refuse("rate", http.StatusTooManyRequests, "the site is above its spans_per_second")
	}
	if len(sent.Spans) > 0 {
		err = r.Traces(request.Context(), s.spans(&sent, now, request.UserAgent()))
	}
	if len(sent.Vitals) > 0 && err == nil {
		err = r.Metrics(request.Context(), s.vitals(&sent, now))
	}
	if err != nil {
		// The cause may name what is behind this public address.
		return r.refuse("unavailable", http.StatusServiceUnavailable, "the report cannot be taken now")
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (r *receiver) refuse(reason string, status int, format string, args ...any) error {
	r.Stats.Dropped(reports, reason, 1)
	return httpapi.Errorf(status, format, args...)
}
