// Package access decides who a request is from and what it may do.
package access

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/internal/store"
)

// Scope is what a request wants to do.
type Scope string

// The scopes.
const (
	Ingest Scope = "ingest"
	Read   Scope = "read"
	Admin  Scope = "admin"
)

// TenantHeader names the tenant of a request.
const TenantHeader = "X-Scope-OrgID"

var tenantName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

type tenantKey struct{}

// Tenant returns the tenant of a request that a Gate let in.
func Tenant(ctx context.Context) string {
	if tenant, ok := ctx.Value(tenantKey{}).(string); ok {
		return tenant
	}
	return store.DefaultTenant
}

// Gate guards the listeners. The zero value suits loopback.
type Gate struct{}

// Admit returns the context of a request with these headers, or an *httpapi.Error.
func (g *Gate) Admit(ctx context.Context, _ Scope, header func(name string) string) (context.Context, error) {
	tenant := header(TenantHeader)
	if tenant == "" {
		return ctx, nil
	}
	if !tenantName.MatchString(tenant) {
		return nil, httpapi.BadRequest(fmt.Errorf("%s must be up to 64 letters, digits, dots, dashes and underscores", TenantHeader))
	}
	return context.WithValue(ctx, tenantKey{}, tenant), nil
}

// Require lets through the requests that Admit does, unless a page from another site made them.
func (g *Gate) Require(scope Scope, next http.Handler) http.Handler {
	return httpapi.Handler(func(w http.ResponseWriter, r *http.Request) error {
		if !Loopback(r.Host) {
			return httpapi.Errorf(http.StatusForbidden, "the Host header must be localhost or a loopback address")
		}
		if origin := r.Header.Get("Origin"); origin != "" {
			if page, err := url.Parse(origin); err != nil || page.Host != r.Host {
				return httpapi.Errorf(http.StatusForbidden, "pages from another origin may not call Vagus")
			}
		}
		ctx, err := g.Admit(r.Context(), scope, r.Header.Get)
		if err != nil {
			return err
		}
		next.ServeHTTP(w, r.WithContext(ctx))
		return nil
	})
}

// Loopback reports whether an address, with or without a port, is on this machine only.
func Loopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
