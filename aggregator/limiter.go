package aggregator

import (
	"context"
	"maps"
	"time"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/store"
)

// seriesIdle is how long a series that gets no data keeps its place under its service's limit.
const seriesIdle = 2 * time.Hour

// seriesLimiter caps the active series of each service. Span series and other series have a limit each.
type seriesLimiter struct {
	options Options
	active  map[limited]map[uint64]int64 // a series' hash to its last arrival, in Unix seconds
	swept   time.Time
}

type limited struct {
	tenant, service string
	spans           bool
}

func (l *seriesLimiter) admit(ctx context.Context, record *queue.Record, series store.Series) (bool, error) {
	group := limited{record.Tenant, series.Labels.Get(store.LabelService), series.Kind == store.SpanRollups}
	active, loaded := l.active[group]
	if !loaded {
		var err error
		if active, err = l.load(ctx, group, record.Arrival); err != nil {
			return false, err
		}
	}
	limit := l.options.Settings.MetricSeriesPerService
	if group.spans {
		limit = l.options.Settings.SpanSeriesPerService
	}
	hash := series.Labels.Hash()
	if _, known := active[hash]; !known && len(active) >= limit {
		return false, nil
	}
	active[hash] = record.Arrival.Unix()
	return true, nil
}

// load starts from the stored series, so that a restart sends each span to the series that it went to before.
func (l *seriesLimiter) load(ctx context.Context, group limited, now time.Time) (map[uint64]int64, error) {
	stored, err := l.options.Store.Series(ctx, group.tenant, store.Range{}, labels.MustNewMatcher(labels.MatchEqual, store.LabelService, group.service))
	if err != nil {
		return nil, err
	}
	active := map[uint64]int64{}
	for _, series := range stored {
		isOverflow := series.Labels.Get(store.LabelOperation) == OtherOperation
		if (series.Kind == store.SpanRollups) == group.spans && !isOverflow && now.Sub(series.Arrival) < seriesIdle {
			active[series.Labels.Hash()] = series.Arrival.Unix()
		}
	}
	if l.active == nil {
		l.active = map[limited]map[uint64]int64{}
	}
	l.active[group] = active
	return active, nil
}

func (l *seriesLimiter) forgetIdle(now time.Time) {
	if now.Sub(l.swept) < 10*time.Minute {
		return
	}
	l.swept = now
	for group, active := range l.active {
		maps.DeleteFunc(active, func(_ uint64, arrival int64) bool { return now.Sub(time.Unix(arrival, 0)) > seriesIdle })
		if len(active) == 0 {
			delete(l.active, group)
		}
	}
}
