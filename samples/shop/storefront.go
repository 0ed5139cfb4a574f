// Package shop is a small shop of five services, written as the example to copy.
//
//	storefront ─▶ catalog ─▶ cache, database
//	           ─▶ recommendations
//	           ─▶ checkout ─▶ catalog, payments (gRPC), database
//
// Each service is a function from an SDK and its dependencies to a handler.
// Package demo starts them all, and has the calls of sdk.Start.
package shop

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/degrade"
)

// patience is how long a shopper's request may take. The deadline travels with its calls.
const patience = time.Second

// Page is what the storefront shows for a product.
type Page struct {
	Product     Product `json:"product"`
	Recommended []int   `json:"recommended"`
}

// Storefront is where shoppers come in. It needs the base URLs of three services.
func Storefront(vagus *sdk.SDK, client *http.Client, catalog, recommendations, checkout string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", reply(func(r *http.Request) (page Page, err error) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		id := url.PathEscape(r.PathValue("id"))
		if page.Product, err = call[Product](ctx, client, http.MethodGet, catalog+"/products/"+id); err != nil {
			return page, err
		}
		// The page works without recommendations: an operator can switch them off,
		// and if their service fails, best sellers stand in.
		if vagus.Switches().On(ctx, "no-recommendations") {
			return page, nil
		}
		page.Recommended, err = degrade.Fallback(ctx, "recommendations",
			func(ctx context.Context) ([]int, error) {
				return call[[]int](ctx, client, http.MethodGet, recommendations+"/similar/"+id)
			},
			func(context.Context) ([]int, error) { return []int{1, 2, 3}, nil })
		return page, err
	}))
	mux.Handle("GET /search", reply(func(r *http.Request) ([]Product, error) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		return call[[]Product](ctx, client, http.MethodGet, catalog+"/search?q="+url.QueryEscape(r.FormValue("q")))
	}))
	mux.Handle("POST /buy/{id}", reply(func(r *http.Request) (Order, error) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		return call[Order](ctx, client, http.MethodPost, checkout+"/orders/"+url.PathEscape(r.PathValue("id")))
	}))
	return vagus.Handler(mux)
}

// Recommendations suggests products like a given one, by asking similar.
func Recommendations(vagus *sdk.SDK, similar func(ctx context.Context, id string) ([]int, error)) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /similar/{id}", reply(func(r *http.Request) ([]int, error) { return similar(r.Context(), r.PathValue("id")) }))
	return vagus.Handler(mux)
}
