// Package push posts to a URL that may itself be a secret, as Slack's is.
package push

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/vagus/vagus/internal/config"
)

// Post sends a body, with token as a bearer token if there is one. Its error names neither,
// and leaves out the reply's body, which might repeat them.
func Post(ctx context.Context, address, token config.Secret, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(address), bytes.NewReader(body))
	if err != nil {
		return errors.New("the address is not a URL")
	}
	request.Header = header
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+string(token))
	}
	// A 301 or 302 would turn the POST into a GET, whose success means nothing.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}
