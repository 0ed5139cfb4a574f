package shop

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/degrade"
	"github.com/vagus/vagus/sdk/vagussql"
)

// Product is something to buy.
type Product struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Cents int64  `json:"cents,omitempty"`
	Stock int    `json:"stock,omitempty"`
}

// Catalog serves products. A lookup is cheap and a search is dear, and both use one pool.
func Catalog(vagus *sdk.SDK, db *vagussql.DB, cache *redis.Client) http.Handler {
	c := catalog{db, cache}
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", reply(func(r *http.Request) (Product, error) { return c.product(r.Context(), r.PathValue("id")) }))
	mux.Handle("GET /search", reply(func(r *http.Request) ([]Product, error) { return c.search(r.Context(), r.FormValue("q")) }))
	return vagus.Handler(mux)
}

type catalog struct {
	db    *vagussql.DB
	cache *redis.Client
}

func (c catalog) product(ctx context.Context, id string) (p Product, err error) {
	err = c.db.QueryRowContext(ctx, "SELECT id, cents, stock FROM inventory WHERE id = ?", id).Scan(&p.ID, &p.Cents, &p.Stock)
	if errors.Is(err, sql.ErrNoRows) {
		return p, errNotFound
	} else if err != nil {
		return p, err
	}
	if p.Name, err = c.cache.Get(ctx, "name:"+id).Result(); err == nil {
		return p, nil
	}
	if err = c.db.QueryRowContext(ctx, "SELECT name FROM products WHERE id = ?", id).Scan(&p.Name); err == nil {
		c.cache.Set(ctx, "name:"+id, p.Name, time.Hour)
	}
	return p, err
}

func (c catalog) search(ctx context.Context, text string) (found []Product, err error) {
	most := 20
	if degrade.Pressure(ctx) > degrade.Calm { // this service, or one that called it, is short of time
		degrade.Note(ctx, "long-results")
		most = 5
	}
	rows, err := c.db.QueryContext(ctx, "SELECT id, name FROM search_index WHERE instr(name, ?) LIMIT ?", text, most)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var p Product
		if err := rows.Scan(&p.ID, &p.Name); err != nil {
			return nil, err
		}
		found = append(found, p)
	}
	return found, rows.Err()
}
