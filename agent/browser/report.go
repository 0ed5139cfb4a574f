package browser

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/vagus/vagus/internal/otlp"
)

// report is what vagus.js posts. Times are in milliseconds, and count from the page's navigation.
type report struct {
	Time    float64 // Unix, by the visitor's clock, when it was sent
	Elapsed float64 // at the same moment
	Page    string
	Spans   []reportedSpan
	Vitals  map[string]float64
}

type reportedSpan struct {
	Type, Trace, ID, Parent, Page string
	Start, Duration               float64
	Method, URL, Message, Stack   string
	Status                        *int64
	Phases                        map[string]float64
}

const (
	// longest bounds any time that is measured, and how long ago a span may have ended.
	longest = 10 * time.Minute
	// trustedSkew is how far a visitor's clock may be from ours and still be believed.
	trustedSkew = 2 * time.Second
)

func milliseconds(n float64) time.Duration {
	return time.Duration(min(max(n, 0), float64(longest.Milliseconds())) * 1e6)
}

func (r *report) check() error {
	if len(r.Spans) > maxReportSpans {
		return fmt.Errorf("it has more than %d spans", maxReportSpans)
	}
	for _, s := range r.Spans {
		trace, _ := otlp.ParseTraceID(s.Trace)
		if trace == (otlp.TraceID{}) || spanID(s.ID) == 0 || !slices.Contains([]string{"load", "call", "task", "error"}, s.Type) {
			return errors.New("a span has no valid ids or type")
		}
	}
	return nil
}

func spanID(text string) otlp.SpanID {
	id, _ := strconv.ParseUint(text, 16, 64)
	return otlp.SpanID(id)
}

func (s *site) route(path string) string {
	path, _, _ = strings.Cut(path, "?")
	return string(s.routes.Append(nil, []byte("/"+strings.TrimPrefix(path, "/"))))
}

// spans returns an ExportTraceServiceRequest.
func (s *site) spans(r *report, now time.Time, userAgent string) []byte {
	if skew := r.Time - float64(now.UnixMilli()); math.Abs(skew) < float64(trustedSkew.Milliseconds()) {
		now = time.UnixMilli(int64(r.Time))
	}
	var request otlp.Encoder
	for _, reported := range r.Spans {
		end, page := now.Add(-milliseconds(r.Elapsed-reported.Start-reported.Duration)), s.route(reported.Page)
		span := otlp.Span{
			Scope: s.scope, ID: spanID(reported.ID), ParentID: spanID(reported.Parent), Kind: otlp.KindInternal,
			Start: uint64(end.Add(-milliseconds(reported.Duration)).UnixNano()), End: uint64(end.UnixNano()),
			Attributes: otlp.Attributes{otlp.String("browser.page", page), otlp.String("user_agent.original", fmt.Sprintf("%.300s", userAgent))},
		}
		span.TraceID, _ = otlp.ParseTraceID(reported.Trace) // it has been checked
		switch reported.Type {
		case "load":
			span.Name = []byte("page load " + page)
			for _, phase := range []string{"dns", "connect", "first_byte", "dom_ready"} {
				span.Attributes = append(span.Attributes, otlp.Int("browser."+phase+"_ms", milliseconds(reported.Phases[phase]).Milliseconds()))
			}
		case "call":
			s.describeCall(&span, &reported)
		case "task":
			span.Name = []byte("long task " + page)
		case "error":
			span.Name, span.Status, span.StatusMessage = []byte("error "+page), otlp.StatusError, []byte(reported.Message)
			span.Events = [][]byte{otlp.Event{Time: span.End, Name: []byte("exception"), Attributes: otlp.Attributes{
				otlp.String("exception.message", reported.Message), otlp.String("exception.stacktrace", reported.Stack),
			}}.Encode()}
		}
		if status := reported.Status; status != nil && *status >= 100 && *status < 600 {
			span.Attributes = append(span.Attributes, otlp.Int(otlp.KeyHTTPStatus, *status))
		}
		request.Add(&span)
	}
	return request.Take()
}

func (s *site) describeCall(span *otlp.Span, call *reportedSpan) {
	method := call.Method
	if !slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"}, method) {
		method = "HTTP"
	}
	span.Name, span.Kind = []byte(method), otlp.KindClient
	span.Attributes = append(span.Attributes, otlp.String("http.request.method", method))
	if called, err := url.Parse(call.URL); err == nil {
		span.Name = []byte(method + " " + s.route(called.EscapedPath()))
		span.Attributes = append(span.Attributes, otlp.String("server.address", called.Hostname()), otlp.String("url.full", call.URL))
	}
	if call.Status != nil && (*call.Status == 0 || *call.Status >= http.StatusBadRequest) {
		span.Status = otlp.StatusError
	}
}

// vitals returns an ExportMetricsServiceRequest with a delta histogram of one value for each vital.
func (s *site) vitals(r *report, now time.Time) []byte {
	const scale = 7 // within 1%
	all := pmetric.NewMetrics()
	resource := all.ResourceMetrics().AppendEmpty()
	resource.Resource().Attributes().PutStr(otlp.KeyService, s.service)
	if s.environment != "" {
		resource.Resource().Attributes().PutStr(otlp.KeyEnvironment, s.environment)
	}
	metrics := resource.ScopeMetrics().AppendEmpty().Metrics()
	for _, name := range slices.Sorted(maps.Keys(r.Vitals)) {
		value, unit := milliseconds(r.Vitals[name]).Round(time.Millisecond).Seconds(), "s"
		if name == "cls" {
			value, unit = math.Round(min(max(r.Vitals[name], 0), 100)*1000)/1000, ""
		} else if !slices.Contains([]string{"lcp", "inp", "fcp", "ttfb"}, name) {
			continue
		}
		metric := metrics.AppendEmpty()
		metric.SetName("browser.web_vital." + name)
		metric.SetUnit(unit)
		metric.SetEmptyExponentialHistogram().SetAggregationTemporality(pmetric.AggregationTemporalityDelta)
		point := metric.ExponentialHistogram().DataPoints().AppendEmpty()
		point.Attributes().PutStr("page", s.route(r.Page))
		point.SetTimestamp(pcommon.NewTimestampFromTime(now))
		point.SetScale(scale)
		point.SetCount(1)
		point.SetSum(value)
		point.SetMin(value)
		point.SetMax(value)
		if value == 0 {
			point.SetZeroCount(1)
		} else {
			point.Positive().SetOffset(int32(math.Ceil(math.Log2(value)*(1<<scale))) - 1)
			point.Positive().BucketCounts().Append(1)
		}
	}
	request, _ := new(pmetric.ProtoMarshaler).MarshalMetrics(all) // it has no way to fail
	return request
}
