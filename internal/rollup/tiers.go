package rollup

import "time"

// Window is the width of the finest rollup.
const Window = 10 * time.Second

const day = 24 * time.Hour

// Tier is one resolution at which rollups are kept.
type Tier struct {
	Width time.Duration
	// Keep is how long the tier lasts after its data arrived. Zero is the whole retention.
	Keep time.Duration
}

// TierCount is how many Tiers there are.
const TierCount = 5

// Tiers lists the resolutions, the finest first. Each width divides the next.
func Tiers() [TierCount]Tier {
	return [...]Tier{{Window, 2 * day}, {time.Minute, 7 * day}, {10 * time.Minute, 30 * day}, {time.Hour, 0}, {day, 0}}
}

// Retention is how long the tier lasts when metrics are kept for total.
func (t Tier) Retention(total time.Duration) time.Duration {
	if t.Keep == 0 {
		return total
	}
	return min(t.Keep, total)
}

// Floor returns the start of the window of this width that holds a Unix millisecond.
func Floor(unixMilli int64, width time.Duration) int64 {
	w := width.Milliseconds()
	return unixMilli - (unixMilli%w+w)%w
}
