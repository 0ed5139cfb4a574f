package demo

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"path/filepath"
	"sync"
	"time"

	"modernc.org/sqlite"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/vagussql"
)

const products = 200

// The views stand for tables too big for memory: each query of one waits for the disk.
const productsSchema = `
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER, stock INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
INSERT INTO products SELECT i, json_extract('["teapot","kettle","cup","saucer"]', '$[' || (i % 4) || ']') || ' ' || i, 500 + 25 * i, 10 + i % 40 FROM n;
CREATE TABLE disk (slowdown INTEGER);
INSERT INTO disk VALUES (1);
CREATE VIEW inventory AS SELECT id, cents, stock FROM products WHERE (SELECT wait_ms(4 * slowdown) FROM disk);
CREATE VIEW search_index AS SELECT id, name FROM products WHERE (SELECT wait_ms(60 * slowdown) FROM disk);`

const ordersSchema = `CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, product INTEGER, receipt TEXT)`

// The driver keeps its functions in a table of its own, for the whole process.
var registerWait = sync.OnceValue(func() error {
	return sqlite.RegisterScalarFunction("wait_ms", 1, func(_ *sqlite.FunctionContext, arguments []driver.Value) (driver.Value, error) {
		milliseconds, _ := arguments[0].(int64)
		time.Sleep(about(time.Duration(max(milliseconds, 1)) * time.Millisecond))
		return int64(1), nil
	})
})

func (d *Demo) dataSource(name string) string {
	return filepath.Join(d.options.Dir, name) + "?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
}

// administer runs a statement outside any service, and so without a span.
func (d *Demo) administer(ctx context.Context, database, statement string, arguments ...any) error {
	db, err := sql.Open("sqlite", d.dataSource(database))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, statement, arguments...)
	return err
}

func (d *Demo) openDatabase(ctx context.Context, vagus *sdk.SDK, name, schema string, connections int) (*vagussql.DB, error) {
	if err := registerWait(); err != nil {
		return nil, err
	}
	if err := d.administer(ctx, name, schema); err != nil {
		return nil, err
	}
	db, err := vagussql.Open(vagus, name, "sqlite", d.dataSource(name))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	d.onStop(func(context.Context) error { return db.Close() })
	return db, nil
}
