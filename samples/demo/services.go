package demo

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/vagus/vagus/samples/shop"
	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/vagusgrpc"
	"github.com/vagus/vagus/sdk/vagusredis"
)

// startShop starts the services, each after those that it calls.
func (d *Demo) startShop(ctx context.Context) error {
	for _, start := range []func(context.Context) error{d.startCatalog, d.startPayments, d.startCheckout, d.startRecommendations, d.startStorefront} {
		if err := start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// startSDK is what each service would do in its own main function.
func (d *Demo) startSDK(ctx context.Context, service, version string) (*sdk.SDK, error) {
	vagus, err := sdk.Start(ctx, sdk.Config{
		Service: service, Version: version, Environment: environment,
		Guard:      true,
		Internal:   service != "storefront", // shoppers do not choose their own priority
		Priorities: map[string]guard.Priority{"POST /buy/{id}": guard.Critical},

		// These are needed only because the services share a process.
		NoGlobals: true, Endpoint: d.options.OTLP, Server: d.options.Server, PolicyFile: sdk.Off, Logger: d.options.Log,
	})
	if err == nil {
		d.onStop(vagus.Shutdown)
	}
	return vagus, err
}

// client stands in for DNS: it reaches each service by its name.
func (d *Demo) client(vagus *sdk.SDK) *http.Client {
	network := &http.Transport{MaxIdleConnsPerHost: 256, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		name, _, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, "tcp", d.addresses[name])
	}}
	d.onStop(func(context.Context) error { network.CloseIdleConnections(); return nil })
	return &http.Client{Transport: vagus.Transport(network)}
}

func (d *Demo) listen(service string) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		d.addresses[service] = listener.Addr().String()
	}
	return listener, err
}

func (d *Demo) serve(service string, handler http.Handler) error {
	listener, err := d.listen(service)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	d.onStop(func(context.Context) error { return server.Close() })
	return nil
}

func (d *Demo) startCatalog(ctx context.Context) error {
	vagus, err := d.startSDK(ctx, "catalog", "1.0.0")
	if err != nil {
		return err
	}
	db, err := d.openDatabase(ctx, vagus, "products-db", productsSchema, 4)
	if err != nil {
		return err
	}
	server := miniredis.NewMiniRedis() // it speaks Redis's protocol, and needs nothing installed
	if err := server.StartAddr("127.0.0.1:0"); err != nil {
		return err
	}
	cache := redis.NewClient(&redis.Options{Addr: server.Addr(), Protocol: 2, DisableIdentity: true})
	d.onStop(func(context.Context) error { defer server.Close(); return cache.Close() })
	if err := vagusredis.Instrument(vagus, "cache", cache); err != nil {
		return err
	}
	return d.serve("catalog", shop.Catalog(vagus, db, cache))
}

func (d *Demo) startPayments(ctx context.Context) error {
	vagus, err := d.startSDK(ctx, "payments", "1.0.0")
	if err != nil {
		return err
	}
	listener, err := d.listen("payments")
	if err != nil {
		return err
	}
	server := shop.Payments(vagus, func(ctx context.Context, _ int64) (string, error) {
		return rand.Text()[:8], guard.Sleep(ctx, about(20*time.Millisecond))
	})
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	d.onStop(func(context.Context) error { server.Stop(); return nil })
	return nil
}

// startCheckout starts two versions. The second gets traffic once it is released.
func (d *Demo) startCheckout(ctx context.Context) error {
	good, err := d.checkout(ctx, "1.4.0", func(_ context.Context, p shop.Product) (int64, error) { return p.Cents, nil })
	if err != nil {
		return err
	}
	bad, err := d.checkout(ctx, "1.5.0", func(ctx context.Context, p shop.Product) (int64, error) {
		if p.ID%3 == 0 {
			return 0, errors.New("the discount table has no row for this product")
		}
		return p.Cents, guard.Sleep(ctx, about(150*time.Millisecond))
	})
	if err != nil {
		return err
	}
	return d.serve("checkout", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d.badRelease.Load() {
			bad.ServeHTTP(w, r)
		} else {
			good.ServeHTTP(w, r)
		}
	}))
}

func (d *Demo) checkout(ctx context.Context, version string, price func(context.Context, shop.Product) (int64, error)) (http.Handler, error) {
	vagus, err := d.startSDK(ctx, "checkout", version)
	if err != nil {
		return nil, err
	}
	db, err := d.openDatabase(ctx, vagus, "orders-db", ordersSchema, 1)
	if err != nil {
		return nil, err
	}
	options := append(vagusgrpc.DialOptions(vagus, "payments"), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	payments, err := grpc.NewClient(d.addresses["payments"], options...)
	if err != nil {
		return nil, err
	}
	d.onStop(func(context.Context) error { return payments.Close() })
	return shop.Checkout(vagus, d.client(vagus), "http://catalog", payments, db, price), nil
}

func (d *Demo) startRecommendations(ctx context.Context) error {
	vagus, err := d.startSDK(ctx, "recommendations", "1.0.0")
	if err != nil {
		return err
	}
	return d.serve("recommendations", shop.Recommendations(vagus, func(ctx context.Context, _ string) ([]int, error) {
		if err := guard.Sleep(ctx, about(4*time.Millisecond)); err != nil || !d.failingDependency.Load() {
			return []int{anyProduct(), anyProduct(), anyProduct()}, err
		}
		return nil, errors.New("the model is not loaded")
	}))
}

func (d *Demo) startStorefront(ctx context.Context) error {
	vagus, err := d.startSDK(ctx, "storefront", "1.0.0")
	if err != nil {
		return err
	}
	return d.serve("storefront", shop.Storefront(vagus, d.client(vagus), "http://catalog", "http://recommendations", "http://checkout"))
}

// about returns between half and one and a half times d.
func about(d time.Duration) time.Duration { return d/2 + mathrand.N(d) }

func anyProduct() int { return 1 + mathrand.N(products) }
