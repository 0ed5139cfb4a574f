package workload

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
)

// Export sends one request, and says whether a failure is one that OTLP clients retry.
type Export func(ctx context.Context, request []byte) (retry bool, err error)

// OverHTTP exports to an OTLP/HTTP address.
func OverHTTP(address, contentType string) Export {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	return func(ctx context.Context, body []byte) (bool, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/v1/traces", bytes.NewReader(body))
		if err != nil {
			return false, err
		}
		request.Header.Set("Content-Type", contentType)
		response, err := client.Do(request)
		if err != nil {
			return true, err
		}
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		if status := response.StatusCode; status != http.StatusOK {
			return status == http.StatusTooManyRequests || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout,
				fmt.Errorf("%s: %.200q", response.Status, reply)
		}
		return true, err
	}
}

// Send exports the requests in order, so many at a time, and tries each for up
// to five minutes until it is acknowledged.
func Send(ctx context.Context, requests [][]byte, senders int, export Export) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(senders)
	for _, request := range requests {
		group.Go(func() error {
			for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
				if retry, err := export(ctx, request); err == nil || !retry || ctx.Err() != nil || time.Now().After(deadline) {
					return err
				}
			}
		})
	}
	return group.Wait()
}
