// Package aggregator turns every span, and every OTLP metric, into stored series.
//
// Spans are partitioned by trace, so it works in two stages. A counter makes partial rollups of one
// partition's spans, and commits them to the metrics topic together with its position. That topic
// is partitioned by service, so a merger has all of a service's data, and alone writes its totals.
package aggregator

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlpmetrics"
	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store"
)

// Options are what an aggregator needs.
type Options struct {
	Queue    queue.Queue
	Store    store.Metrics
	Settings config.Metrics
	Stats    *stats.Stats
}

// Run consumes until ctx ends.
func Run(ctx context.Context, options Options) error {
	stages, ctx := errgroup.WithContext(ctx)
	stages.Go(func() error {
		return options.Queue.Consume(ctx, queue.GroupCounter, queue.Spans, func(ctx context.Context, claim queue.Claim) error {
			return queue.Pump(ctx, claim, newCounter(options, claim))
		})
	})
	stages.Go(func() error {
		return options.Queue.Consume(ctx, queue.GroupMerger, queue.Metrics, func(ctx context.Context, claim queue.Claim) error {
			return queue.Pump(ctx, claim, newMerger(options, claim))
		})
	})
	return stages.Wait()
}

// CheckPromoted refuses attributes that cannot be labels of their own.
func CheckPromoted(keys []string) error {
	taken := []string{
		"", "__name__", "le", store.LabelService, store.LabelOperation, store.LabelKind, store.LabelEntry, store.LabelPeer,
		store.LabelStatus, store.LabelCode, store.LabelEnvironment, store.LabelVersion,
	}
	for _, key := range keys {
		name := otlpmetrics.LabelName(key)
		if slices.Contains(taken, name) {
			return fmt.Errorf("metrics.promote: %q would be the label %q, which is taken", key, name)
		}
		taken = append(taken, name)
	}
	return nil
}
