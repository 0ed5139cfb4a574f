package querytest

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
)

// Get calls a handler, checks the status, and returns the body. Headers are names and values in turn.
func Get(t testing.TB, handler http.Handler, target string, status int, headers ...string) string {
	t.Helper()
	request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	if handler.ServeHTTP(reply, request); reply.Code != status {
		t.Fatalf("%s: got status %d, want %d: %.300s", target, reply.Code, status, reply.Body)
	}
	return reply.Body.String()
}

// GetJSON is Get for a successful reply in JSON.
func GetJSON[T any](t testing.TB, handler http.Handler, target string) (decoded T) {
	t.Helper()
	body := Get(t, handler, target, http.StatusOK)
	if err := json.Unmarshal([]byte(body), &decoded); err != nil {
		t.Fatalf("%s: %v in %.300s", target, err, body)
	}
	return decoded
}
