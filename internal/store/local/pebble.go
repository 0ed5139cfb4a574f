// Package local holds the embedded trace store and metric store, each on a Pebble database of its own.
package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/vagus/vagus/internal/stats"
)

// Options configure either store.
type Options struct {
	FS        vfs.FS
	Dir       string
	Retention time.Duration
	// Budget is how many bytes the trace store may take now. Nil is no bound.
	Budget func() int64

	Log   *slog.Logger
	Stats *stats.Stats
}

const (
	formatVersion = 1
	// keyVersion is in both databases; every other key starts with a letter.
	keyVersion = "\x00version"
)

// openDatabase refuses, untouched, a database that a newer release wrote.
func openDatabase(options Options, tuning *pebble.Options) (*pebble.DB, error) {
	tuning.FS = vfs.OnDiskFull(options.FS, func() { awaitSpace(options) })
	tuning.Logger = pebbleLog{options.Log}
	tuning.FormatMajorVersion = pebble.FormatValueSeparation
	tuning.CompactionConcurrencyRange = func() (int, int) { return 1, 1 }
	// The default ends the process. A read of damaged data fails, and the rest still serves.
	tuning.EventListener = &pebble.EventListener{DataCorruption: func(info pebble.DataCorruptionInfo) {
		options.Log.Error("a stored file is damaged", "file", info.Path, "error", info.Details)
	}}

	inspection := tuning.Clone()
	inspection.ReadOnly, inspection.ErrorIfNotExists = true, true
	if files, _ := options.FS.List(options.Dir); len(files) > 0 {
		if err := checkVersion(options.Dir, inspection); err != nil {
			return nil, fmt.Errorf("open the store in %s: %w", options.Dir, err)
		}
	}
	db, err := pebble.Open(options.Dir, tuning)
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", options.Dir, err)
	}
	if err := db.Set([]byte(keyVersion), []byte{formatVersion}, pebble.NoSync); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func checkVersion(dir string, readOnly *pebble.Options) error {
	db, err := pebble.Open(dir, readOnly)
	if errors.Is(err, pebble.ErrDBDoesNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer db.Close()
	err = withValue(db, []byte(keyVersion), func(version []byte) error {
		if len(version) != 1 || version[0] > formatVersion {
			return fmt.Errorf("it has format %d, but this release reads up to %d; run a newer release", version, formatVersion)
		}
		return nil
	})
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	return err
}

// awaitSpace holds a write that met a full disk until it can succeed: Pebble does not survive a failed one.
func awaitSpace(options Options) {
	const enough = 8 << 20
	options.Log.Error("the disk is full; the store waits for space", "dir", options.Dir)
	for {
		if usage, err := options.FS.GetDiskUsage(options.Dir); err != nil || usage.AvailBytes >= enough {
			return
		}
		time.Sleep(time.Second)
	}
}

// pebbleLog passes on Pebble's errors, and not its routine notes.
type pebbleLog struct{ log *slog.Logger }

func (pebbleLog) Infof(string, ...any) {}

func (l pebbleLog) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return. The queue still has all that the store had not made durable.
func (l pebbleLog) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// withValue lends the value of a key to use.
func withValue(db *pebble.DB, key []byte, use func(value []byte) error) error {
	value, closer, err := db.Get(key)
	if err != nil {
		return err
	}
	defer closer.Close()
	return use(value)
}

// scan lends visit each key from low up to high, with its value.
func scan(db *pebble.DB, low, high []byte, visit func(key, value []byte) error) error {
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: low, UpperBound: high})
	if err != nil {
		return err
	}
	for it.First(); it.Valid() && err == nil; it.Next() {
		var value []byte
		if value, err = it.ValueAndErr(); err == nil {
			err = visit(it.Key(), value)
		}
	}
	return errors.Join(err, it.Close())
}

// flush writes the memtable to disk, and gives up waiting when ctx ends.
func flush(ctx context.Context, db *pebble.DB) error {
	flushed, err := db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
