package aggregator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/vagus/vagus/internal/rollup"
	"github.com/vagus/vagus/internal/store"
)

// totalsWriter adds one tenant's deltas to the stored totals. Each total names the
// last record in it, so that doing this again after a crash adds nothing twice.
type totalsWriter struct {
	store   store.Metrics
	tenant  string
	lineage uint64
	now     int64 // Unix milliseconds
	// everything includes the coarse windows that have not ended.
	everything bool

	sum rollup.Rollup
}

// seriesPerWrite bounds the memory of a write.
const seriesPerWrite = 500

func (w *totalsWriter) write(ctx context.Context, all []*pendingSeries) error {
	for series := range slices.Chunk(all, seriesPerWrite) {
		rows := make([]store.Row, len(series))
		for i, p := range series {
			rows[i] = store.Row{Series: p.series, Arrival: p.arrival, Samples: p.samples}
		}
		for tier := range rollup.TierCount {
			if err := w.addTier(ctx, tier, series, rows); err != nil {
				return err
			}
		}
		rows = slices.DeleteFunc(rows, func(row store.Row) bool { return len(row.Totals)+len(row.Samples) == 0 })
		if len(rows) > 0 {
			if err := w.store.Write(ctx, w.tenant, rows); err != nil {
				return err
			}
		}
		for _, p := range series {
			p.samples, p.deltas = nil, slices.DeleteFunc(p.deltas, func(d delta) bool { return d.written == 1<<rollup.TierCount-1 })
		}
	}
	return nil
}

// change is the deltas that go into one window of one series.
type change struct {
	stored store.Total
	deltas []*delta
}

// addTier appends to rows the new totals that are due in one tier.
func (w *totalsWriter) addTier(ctx context.Context, tier int, series []*pendingSeries, rows []store.Row) error {
	width := rollup.Tiers()[tier].Width
	var names []labels.Labels
	var owners []int
	var changes []map[int64]*change // for each name, by start
	starts := map[int64]bool{}
	for i, p := range series {
		if due := w.due(tier, p); due != nil {
			names, owners, changes = append(names, p.series.Labels), append(owners, i), append(changes, due)
			for start := range due {
				starts[start] = true
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	var windows store.Ranges
	for _, start := range slices.Sorted(maps.Keys(starts)) {
		windows = windows.Extend(time.UnixMilli(start), time.UnixMilli(start).Add(width))
	}
	err := w.store.Totals(ctx, w.tenant, names, width, windows, func(index int, total store.Total) error {
		if c := changes[index][total.Start.UnixMilli()]; c != nil {
			c.stored = total
		}
		return nil
	})
	for index, due := range changes {
		for _, start := range slices.Sorted(maps.Keys(due)) {
			total, mergeErr := w.merge(due[start])
			if err = cmp.Or(err, mergeErr); total.Rollup != nil {
				total.Start, total.Width = time.UnixMilli(start), width
				rows[owners[index]].Totals = append(rows[owners[index]].Totals, total)
			}
		}
	}
	return err
}

// due marks and returns the deltas to write to a tier now, by the start of their window.
func (w *totalsWriter) due(tier int, p *pendingSeries) (changes map[int64]*change) {
	width := rollup.Tiers()[tier].Width
	open := rollup.Floor(w.now, width)
	for i := range p.deltas {
		d := &p.deltas[i]
		if d.written>>tier&1 == 1 || tier > 0 && !w.everything && d.unixMilli >= open {
			continue
		}
		if changes == nil {
			changes = map[int64]*change{}
		}
		start := rollup.Floor(d.unixMilli, width)
		if changes[start] == nil {
			changes[start] = &change{}
		}
		changes[start].deltas = append(changes[start].deltas, d)
		d.written |= 1 << tier
	}
	return changes
}

// merge returns the window's new total, or one without a Rollup if the stored one has every delta.
func (w *totalsWriter) merge(c *change) (store.Total, error) {
	included := int64(-1)
	if c.stored.Rollup != nil && c.stored.Lineage == w.lineage {
		included = c.stored.Offset
	}
	last := c.deltas[len(c.deltas)-1].offset
	if last <= included {
		return store.Total{}, nil
	}
	// The revision rises with the offset, so that a deposed merger's late write loses.
	total := store.Total{Lineage: w.lineage, Offset: last, Revision: c.stored.Revision + last - included}
	if c.stored.Rollup == nil && len(c.deltas) == 1 {
		total.Rollup = c.deltas[0].rollup
		return total, nil
	}
	var err error
	if w.sum.Reset(); c.stored.Rollup != nil {
		err = w.sum.Merge(c.stored.Rollup, 1)
	}
	for _, d := range c.deltas {
		if d.offset > included {
			err = cmp.Or(err, w.sum.Merge(d.rollup, 1))
		}
	}
	total.Rollup = w.sum.Append(make([]byte, 0, len(c.stored.Rollup)+len(c.deltas[0].rollup)))
	return total, err
}
