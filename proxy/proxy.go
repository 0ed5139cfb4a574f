// Package proxy is the SDK as a reverse proxy, which gives a service in any
// language the same spans, guards and feedback.
package proxy

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/balance"
	"github.com/vagus/vagus/sdk/guard"
)

// Upstream is the dependency name of all the upstreams together, in policy and metrics.
const Upstream = "upstream"

// Options sets up a proxy.
type Options struct {
	// Upstreams are the base URLs of the service's instances.
	Upstreams []string
	// Internal keeps the X-Forwarded headers that callers send.
	Internal bool
	Log      *slog.Logger
}

// New returns the proxy's handler. vagus must have been started with Proxy set.
func New(vagus *sdk.SDK, options Options) (http.Handler, error) {
	var upstreams []*url.URL
	for _, text := range options.Upstreams {
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Trim(u.Path, "/") != "" || u.User != nil || u.RawQuery != "" {
			return nil, fmt.Errorf("upstream %d must be an http or https URL with only a host and a port, as in http://localhost:8080", len(upstreams)+1)
		}
		upstreams = append(upstreams, u)
	}
	balancer, err := balance.New(upstreams)
	if err != nil {
		return nil, errors.New("there is no upstream")
	}
	network := &http.Transport{
		DialContext: (&net.Dialer{Timeout: 2 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second, ForceAttemptHTTP2: true,
		MaxIdleConnsPerHost: 1024, IdleConnTimeout: 90 * time.Second, DisableCompression: true, ExpectContinueTimeout: time.Second,
	}
	return vagus.Handler(&httputil.ReverseProxy{
		Rewrite:    options.rewrite,
		Transport:  vagus.Transport(balanced{balancer, network}),
		BufferPool: newBuffers(),
		ErrorLog:   slog.NewLogLogger(options.Log.Handler(), slog.LevelWarn),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if guard.Classify(err) != guard.Failure {
				sdk.Error(w, err)
				return
			}
			options.Log.WarnContext(r.Context(), "the upstream failed", "error", err)
			http.Error(w, http.StatusText(http.StatusBadGateway), http.StatusBadGateway)
		},
	}), nil
}

func (o Options) rewrite(r *httputil.ProxyRequest) {
	// The query goes on as it came: the proxy reads nothing from it.
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", Upstream, r.In.URL.RawQuery
	if !o.Internal {
		r.SetXForwarded()
		return
	}
	r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
	r.SetXForwarded()
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, sent := r.In.Header[name]; sent {
			r.Out.Header[name] = values
		}
	}
}

// balanced sends each request to the better of two upstreams.
type balanced struct {
	balancer *balance.Balancer[*url.URL]
	network  http.RoundTripper
}

func (b balanced) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil && r.Body != http.NoBody {
		r = r.WithContext(r.Context())
		r.Body = keptOpen{r.Body}
	}
	choice := b.balancer.Pick()
	response, err := b.send(r, choice)
	// Nothing was sent if no connection was made, so any request can go elsewhere.
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && r.Context().Err() == nil {
		return b.send(r, choice.Other())
	}
	return response, err
}

func (b balanced) send(r *http.Request, choice balance.Choice[*url.URL]) (*http.Response, error) {
	out, target := r.WithContext(r.Context()), *r.URL
	target.Scheme, target.Host, out.URL = choice.Endpoint.Scheme, choice.Endpoint.Host, &target
	response, err := b.network.RoundTrip(out)
	if err != nil {
		choice.Done(guard.Classify(err))
		return nil, err
	}
	if response.StatusCode >= http.StatusInternalServerError {
		choice.Done(guard.Failure)
	} else {
		choice.Done(guard.Success)
	}
	delete(response.Header, sdk.HeaderService) // the proxy speaks for the service
	return response, nil
}
