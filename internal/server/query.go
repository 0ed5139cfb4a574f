package server

import (
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/query/jaegerapi"
	"github.com/vagus/vagus/query/metrics"
	"github.com/vagus/vagus/query/promapi"
	"github.com/vagus/vagus/query/servicemap"
	"github.com/vagus/vagus/query/tempoapi"
	"github.com/vagus/vagus/query/traceapi"
	"github.com/vagus/vagus/query/traces"
	"github.com/vagus/vagus/web"
)

func (s *server) openReaders() {
	s.metricReader = metrics.NewReader(s.metrics)
	s.traceReader = traces.NewReader(s.traces, s.metrics, traces.Options{
		SampleAll: s.Config.Sample == config.SampleAll, HeadSampled: s.Config.Metrics.HeadSampled, Backlog: s.collectorBacklog,
	})
	s.metricReader.Calls = servicemap.Reader{Traces: s.traceReader, Metrics: s.metricReader}.Calls
}

// addQueryRoutes adds the read side to readRoutes, and returns the pages among it.
func (s *server) addQueryRoutes() *web.Pages {
	metricReader, traceReader := s.metricReader, s.traceReader
	s.alerts.Register(s.readRoutes)
	metricReader.Register(s.readRoutes)
	promapi.API{Metrics: metricReader, Exemplars: traceReader.Exemplars}.Register(s.readRoutes)
	serviceMap := servicemap.Reader{Traces: traceReader, Metrics: metricReader}
	traceapi.API{Traces: traceReader, Map: serviceMap}.Register(s.readRoutes)
	jaegerapi.API{Traces: traceReader, Map: serviceMap}.Register(s.readRoutes)
	tempoapi.API{Traces: traceReader}.Register(s.readRoutes)
	pages := web.New(web.Options{
		Traces: traceReader, Metrics: metricReader, Alerts: s.alerts, Stats: s.stats.Registry,
		OTLPHTTP: s.listeners.addresses.OTLPHTTP, OTLPGRPC: s.listeners.addresses.OTLPGRPC, Demo: s.Demo != nil,
	})
	pages.Register(s.readRoutes)
	pages.RegisterGuards(s.readRoutes, s.feedback)
	return pages
}
