// Package httpapi lets HTTP handlers return errors, and writes the replies of Vagus's own API.
package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// Error is a fault with the HTTP status that it deserves.
type Error struct {
	Status int
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf makes an *Error.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Err: fmt.Errorf(format, args...)}
}

// BadRequest blames err on the caller.
func BadRequest(err error) error { return &Error{Status: http.StatusBadRequest, Err: err} }

// StatusOf takes an error without a status for a store or a queue that cannot answer now.
func StatusOf(err error) int {
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Status
	}
	return http.StatusServiceUnavailable
}

// Failure is the body of every error reply under /api/v1/.
type Failure struct {
	Error string `json:"error"`
}

// Handler answers an error as a Failure.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		_ = WriteJSON(w, StatusOf(err), Failure{Error: err.Error()}) // a Failure always encodes
	}
}

// WriteJSON replies with body. It fails only before anything is sent.
func WriteJSON[T any](w http.ResponseWriter, status int, body T) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return &Error{Status: http.StatusInternalServerError, Err: err}
	}
	Write(w, status, "application/json", encoded)
	return nil
}

// Write replies with bytes that a browser must take as the stated type.
func Write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body) // the caller has left
}
