package vagusredis

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
)

// takeTokens refills the bucket by Redis's own clock, and takes up to ARGV[3] tokens.
const takeTokens = `
local rate, burst, wanted = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local bucket = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(burst, (tonumber(bucket[1]) or burst) + math.max(now - (tonumber(bucket[2]) or now), 0) * rate)
local taken = math.min(wanted, math.floor(tokens))
redis.call('HSET', KEYS[1], 'tokens', tokens - taken, 'at', string.format('%.6f', now))
redis.call('EXPIRE', KEYS[1], math.ceil(burst / rate) + 60)
return taken`

const fetchTimeout = 500 * time.Millisecond

// BucketConfig sets up a [Bucket].
type BucketConfig struct {
	// Key is the bucket's key in Redis.
	Key string
	// Rate is for the whole fleet, per second. Burst defaults to a second's worth.
	Rate  float64
	Burst int
	// Instances is how many share the bucket. While Redis is down, each allows itself that part of it.
	Instances int
	// Batch is how many tokens an instance takes at once, and so how far it can be
	// ahead of the fleet's limit. It defaults to a tenth of a second of its share.
	Batch int
}

// Bucket is a [limit.Rate] for a whole fleet. It takes tokens from Redis in
// batches and in the background, so Allow never waits.
type Bucket struct {
	cfg    BucketConfig
	client redis.Scripter
	script *redis.Script
	share  *limit.TokenBucket

	mu        sync.Mutex
	tokens    int // below zero when some were used ahead of a fetch
	fetching  bool
	scarce    bool // the last fetch got less than it asked for
	down      bool
	nextFetch time.Time
}

// NewBucket takes its first batch before it returns. If Redis is down, that is no error.
func NewBucket(client redis.Scripter, cfg BucketConfig) (*Bucket, error) {
	if client == nil || cfg.Key == "" || cfg.Instances < 1 || cfg.Burst < 0 || cfg.Batch < 0 {
		return nil, errors.New("vagusredis: a bucket needs a client, a Key and Instances, and no negative Burst or Batch")
	}
	perInstance := cfg.Rate / float64(cfg.Instances)
	cfg.Burst = cmp.Or(cfg.Burst, int(math.Ceil(cfg.Rate)))
	cfg.Batch = min(cmp.Or(cfg.Batch, int(math.Ceil(perInstance/10))), cfg.Burst)
	share, err := limit.NewTokenBucket(perInstance, max(cfg.Burst/cfg.Instances, 1))
	if err != nil {
		return nil, err
	}
	b := &Bucket{cfg: cfg, client: client, script: redis.NewScript(takeTokens), share: share}
	b.fetch(cfg.Batch)
	return b, nil
}

// Allow implements [limit.Rate].
func (b *Bucket) Allow() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.tokens <= (b.cfg.Batch+1)/2 && !b.fetching && !now.Before(b.nextFetch) {
		b.fetching = true
		go b.fetch(b.cfg.Batch + max(-b.tokens, 0))
	}
	switch {
	case b.tokens > 0, !b.down && !b.scarce && b.tokens > -b.cfg.Batch:
		b.tokens--
		return nil
	case b.down:
		return b.share.Allow()
	}
	return &guard.Refusal{Reason: guard.RateLimit, RetryAfter: max(b.nextFetch.Sub(now), time.Millisecond)}
}

func (b *Bucket) fetch(wanted int) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	// A client may ignore the deadline, and a Redis that hangs is down all the same.
	defer context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.down = true
	})()
	taken, err := b.script.Run(ctx, b.client, []string{b.cfg.Key}, b.cfg.Rate, b.cfg.Burst, wanted).Int()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens, b.fetching, b.down, b.scarce = b.tokens+taken, false, err != nil, taken < wanted
	if b.down {
		b.nextFetch = time.Now().Add(time.Second)
	} else if b.scarce { // come back when there can be a batch
		b.nextFetch = time.Now().Add(time.Duration(float64(b.cfg.Batch) / b.cfg.Rate * 1e9))
	}
}
