package shop

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/vagusgrpc"
	"github.com/vagus/vagus/sdk/vagussql"
)

// Order is a purchase that went through.
type Order struct {
	ID      int64  `json:"id"`
	Receipt string `json:"receipt"`
}

// Checkout takes orders. price works out what to charge for a product.
func Checkout(vagus *sdk.SDK, client *http.Client, catalog string, payments *grpc.ClientConn, db *vagussql.DB, price func(context.Context, Product) (int64, error)) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}", reply(func(r *http.Request) (order Order, err error) {
		ctx := r.Context()
		product, err := call[Product](ctx, client, http.MethodGet, catalog+"/products/"+url.PathEscape(r.PathValue("id")))
		if err != nil {
			return order, err
		}
		cents, err := price(ctx, product)
		if err != nil {
			return order, fmt.Errorf("pricing: %w", err)
		}
		if sdk.IsLoadTest(ctx) { // a load test moves no money and leaves no order
			return Order{Receipt: "load test"}, nil
		}
		var receipt wrapperspb.StringValue
		if err := payments.Invoke(ctx, chargeMethod, wrapperspb.Int64(cents), &receipt); err != nil {
			return order, fmt.Errorf("charging: %w", err)
		}
		order.Receipt = receipt.Value
		err = db.QueryRowContext(ctx, "INSERT INTO orders (product, receipt) VALUES (?, ?) RETURNING id", product.ID, order.Receipt).Scan(&order.ID)
		return order, err
	}))
	return vagus.Handler(mux)
}

const chargeMethod = "/shop.Payments/Charge"

// Payments is a gRPC service with one method, Charge, which turns cents into a receipt.
func Payments(vagus *sdk.SDK, charge func(ctx context.Context, cents int64) (receipt string, err error)) *grpc.Server {
	server := grpc.NewServer(vagusgrpc.ServerOptions(vagus)...)
	// A real service gets all that follows from protoc.
	handle := func(ctx context.Context, in any) (any, error) {
		receipt, err := charge(ctx, in.(*wrapperspb.Int64Value).Value)
		return wrapperspb.String(receipt), err
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Payments", Methods: []grpc.MethodDesc{{
		MethodName: "Charge",
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			in := &wrapperspb.Int64Value{}
			if err := decode(in); err != nil {
				return nil, err
			}
			return intercept(ctx, in, &grpc.UnaryServerInfo{FullMethod: chargeMethod}, handle)
		},
	}}}, nil)
	return server
}
