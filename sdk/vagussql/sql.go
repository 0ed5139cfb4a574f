// Package vagussql traces database/sql with otelsql, and puts the SDK's guards on
// it. Spans have the text of a query but never its parameters.
package vagussql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/XSAM/otelsql"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
)

// DB is a [sql.DB] whose ExecContext, QueryContext, QueryRowContext and BeginTx are
// guarded. The guards stand before the pool, so they see the wait for a connection.
// Everything else, such as the statements of a transaction, is traced only.
type DB struct {
	*sql.DB
	vagus *sdk.SDK
	name  string
	stats metric.Registration
}

// Open is [sql.Open] for the dependency called name. Services that share a database
// should give it the same name, so that the controller knows it is one.
func Open(vagus *sdk.SDK, name, driverName, dataSource string) (*DB, error) {
	peer := otelsql.WithAttributes(attribute.String("peer.service", name))
	db, err := otelsql.Open(driverName, dataSource, peer,
		otelsql.WithTracerProvider(vagus.TracerProvider()), otelsql.WithMeterProvider(noop.NewMeterProvider()),
		otelsql.WithSpanOptions(otelsql.SpanOptions{DisableErrSkip: true, OmitConnResetSession: true, OmitConnPrepare: true, OmitRows: true}),
		otelsql.WithSpanNameFormatter(func(_ context.Context, method otelsql.Method, query string) string {
			return operation(query, string(method))
		}),
	)
	if err != nil {
		return nil, err
	}
	stats, err := otelsql.RegisterDBStatsMetrics(db, peer, otelsql.WithMeterProvider(vagus.MeterProvider()))
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &DB{DB: db, vagus: vagus, name: name, stats: stats}, nil
}

// operation is a query's verb, since its whole text would make too many span names.
func operation(query, fallback string) string {
	for line := range strings.Lines(query) {
		if words := strings.Fields(line[:min(len(line), 200)]); len(words) > 0 && !strings.HasPrefix(words[0], "--") {
			if verb := strings.ToUpper(words[0]); strings.Trim(verb, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "" {
				return verb
			}
			break
		}
	}
	return fallback
}

// classify blames the database only for faults of the connection. A broken
// constraint or a bad query is an answer from a healthy one.
func classify(err error) guard.Outcome {
	_, network := errors.AsType[net.Error](err)
	broken := network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if outcome := guard.Classify(err); outcome != guard.Failure || broken {
		return outcome
	}
	return guard.Success
}

func (db *DB) call(query string) sdk.Call {
	return sdk.Call{Dependency: db.name, Operation: operation(query, "sql"), Traced: true, Lingers: true, Classify: classify}
}

// ExecContext is [sql.DB.ExecContext] under the guards.
func (db *DB) ExecContext(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	call := db.call(query)
	call.Lingers = false
	err = db.vagus.Do(ctx, call, func(ctx context.Context) (err error) {
		result, err = db.DB.ExecContext(ctx, query, args...)
		return err
	})
	return result, err
}

// QueryContext is [sql.DB.QueryContext] under the guards, until the rows begin.
func (db *DB) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	err = db.vagus.Do(ctx, db.call(query), func(ctx context.Context) (err error) {
		rows, err = db.DB.QueryContext(ctx, query, args...)
		return err
	})
	return rows, err
}

// QueryRowContext is [sql.DB.QueryRowContext] under the guards. Scan returns a refusal.
func (db *DB) QueryRowContext(ctx context.Context, query string, args ...any) (row *sql.Row) {
	err := db.vagus.Do(ctx, db.call(query), func(ctx context.Context) error {
		row = db.DB.QueryRowContext(ctx, query, args...)
		return row.Err()
	})
	if row == nil { // only database/sql can put an error in a Row, and it takes it from the context
		ended, cancel := context.WithCancel(ctx)
		cancel()
		return db.DB.QueryRowContext(refusedContext{ended, err}, query)
	}
	return row
}

type refusedContext struct {
	context.Context
	refusal error
}

func (c refusedContext) Err() error { return c.refusal }

// BeginTx is [sql.DB.BeginTx] under the guards. A transaction that has begun is not refused.
func (db *DB) BeginTx(ctx context.Context, options *sql.TxOptions) (tx *sql.Tx, err error) {
	call := db.call("BEGIN")
	call.Untimed = true
	err = db.vagus.Do(ctx, call, func(ctx context.Context) (err error) {
		tx, err = db.DB.BeginTx(ctx, options)
		return err
	})
	return tx, err
}

// Close closes the pool and ends its metrics.
func (db *DB) Close() error { return errors.Join(db.stats.Unregister(), db.DB.Close()) }
