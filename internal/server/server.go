// Package server wires the roles of `vagus serve` to the queue, the stores and the listeners.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/vagus/vagus/aggregator"
	"github.com/vagus/vagus/collector"
	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
)

// Options are what a server is started with.
type Options struct {
	Config config.Config
	Log    *slog.Logger
	// FS holds the embedded queue and stores. Nil is the real one.
	FS vfs.FS
	// Ready, if set, is called once the server answers, with the addresses that it got.
	Ready func(config.Listen)
}

type server struct {
	Options
	stats *stats.Stats
	gate  *access.Gate

	queue   queue.Queue
	traces  store.Traces
	metrics store.Metrics
	closers []func() error // called in reverse

	listeners listeners
	// readRoutes are served on the HTTP port, to requests with the read scope.
	readRoutes *http.ServeMux
}

// How long each step of a clean stop may take. What is left stays in the queue for the next start.
const (
	requestGrace  = 10 * time.Second
	drainGrace    = 15 * time.Second
	consumerGrace = 30 * time.Second
)

// Run serves until ctx ends. It then finishes the requests in progress, stores all that it has acknowledged, and returns.
func Run(ctx context.Context, options Options) (err error) {
	if err := errors.Join(options.Config.Validate(), aggregator.CheckPromoted(options.Config.Metrics.Promote)); err != nil {
		return err
	}
	if options.FS == nil {
		options.FS = vfs.Default
	}
	s := &server{Options: options, stats: stats.New(), gate: &access.Gate{}, readRoutes: http.NewServeMux()}
	defer func() { err = errors.Join(err, s.close()) }()
	// The folder comes before the ports: a second server on both should hear of the folder.
	for _, step := range []func() error{s.openStorage, s.listen} {
		if err := step(); err != nil {
			return err
		}
	}

	workCtx, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	work, workCtx := errgroup.WithContext(workCtx)
	for _, run := range []func(context.Context) error{s.runCollector, s.runAggregator, s.runRetention} {
		work.Go(func() error { return run(workCtx) })
	}

	serveCtx, stopServing := context.WithCancel(ctx)
	defer context.AfterFunc(workCtx, stopServing)()
	defer stopServing()
	err = s.serve(serveCtx)

	drainCtx, stopDraining := context.WithTimeout(workCtx, drainGrace)
	defer stopDraining()
	if queue.Drain(drainCtx, s.queue) != nil && workCtx.Err() == nil {
		s.Log.Warn("stopping with a backlog, which the next start will finish")
	}
	stopWork()
	return errors.Join(err, s.await(work))
}

// await gives up on consumers that are stuck, as on a full disk. Their stores are then left open.
func (s *server) await(work *errgroup.Group) error {
	done := make(chan error, 1)
	go func() { done <- work.Wait() }()
	select {
	case err := <-done:
		return err
	case <-time.After(consumerGrace):
		s.closers = nil
		return errors.New("the stores did not finish writing; the next start will recover from the queue")
	}
}

func (s *server) onClose(closer func() error) { s.closers = append(s.closers, closer) }

func (s *server) close() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func (s *server) runCollector(ctx context.Context) error {
	return collector.Run(ctx, collector.Options{
		Queue: s.queue, Store: s.traces, KeepAll: s.Config.Sample == config.SampleAll, Sampling: s.Config.Sampling, Stats: s.stats,
	})
}

func (s *server) runAggregator(ctx context.Context) error {
	return aggregator.Run(ctx, aggregator.Options{Queue: s.queue, Store: s.metrics, Settings: s.Config.Metrics, Stats: s.stats})
}

// expireEvery is short, so that the disk budget holds at full speed too.
const expireEvery = 5 * time.Second

func (s *server) runRetention(ctx context.Context) error {
	ticker := time.NewTicker(expireEvery)
	defer ticker.Stop()
	for {
		now := time.Now()
		if err := errors.Join(s.metrics.Expire(ctx, now), s.traces.Expire(ctx, now)); err != nil && ctx.Err() == nil {
			s.Log.Error("old data could not be deleted", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}
