package shop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
)

var errNotFound = errors.New("no such product")

// reply serves what handle returns as JSON.
func reply[T any](handle func(*http.Request) (T, error)) http.Handler {
	// A real service would write its log somewhere. Errors also go on the span.
	log := slog.New(sdk.LogHandler(slog.NewTextHandler(io.Discard, nil)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch value, err := handle(r); {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(value) // it fails only when the caller has left
		case errors.Is(err, errNotFound):
			http.NotFound(w, r)
		default:
			if !errors.Is(err, guard.ErrRefused) {
				log.ErrorContext(r.Context(), "the request failed", "error", err)
			}
			sdk.Error(w, err) // 503 with Retry-After for a refusal, 504 for a timeout, else 500
		}
	})
}

// call asks another service for JSON.
func call[T any](ctx context.Context, client *http.Client, method, url string) (value T, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return value, err
	}
	response, err := client.Do(request)
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch refusal := sdk.Refusal(response); {
	case err != nil:
	case refusal != nil:
		err = refusal
	case response.StatusCode == http.StatusNotFound:
		err = errNotFound
	case response.StatusCode != http.StatusOK:
		err = fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
	default:
		err = json.Unmarshal(body, &value)
	}
	return value, err
}
