// Package guard is the vocabulary that all guards share: why a request was
// refused, how a call ended, who goes first, and what time it is.
package guard

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// ErrRefused matches every refusal under [errors.Is].
var ErrRefused = errors.New("refused by a guard")

// Reason is the code of a refusal, as it appears in headers, metrics and spans.
// It is also a target for [errors.Is].
type Reason string

// The reasons for a refusal.
const (
	Overload     Reason = "overload"      // the adaptive limit is reached
	Backlog      Reason = "backlog"       // requests wait for a CPU before they reach the handler
	RateLimit    Reason = "rate_limit"    // a fixed rate is used up
	Concurrency  Reason = "concurrency"   // a fixed concurrency limit is reached
	Bulkhead     Reason = "bulkhead"      // a dependency has all the calls that it may have
	QueueFull    Reason = "queue_full"    // the queue has no room, or gave the place to a better rank
	QueueTimeout Reason = "queue_timeout" // no slot came free in time
	BreakerOpen  Reason = "breaker_open"  // the dependency is failing
	Expired      Reason = "expired"       // the deadline passed before the work began
	Lease        Reason = "lease"         // the controller's rate is used up
	Policy       Reason = "policy"        // a limit set in the policy centre is reached
)

// ParseReason reads a code that another service sent. It reports false for unknown ones.
func ParseReason(code string) (Reason, bool) {
	switch reason := Reason(code); reason {
	case Overload, Backlog, RateLimit, Concurrency, Bulkhead, QueueFull, QueueTimeout, BreakerOpen, Expired, Lease, Policy:
		return reason, true
	}
	return "", false
}

// Error returns the code.
func (r Reason) Error() string { return string(r) }

// HTTPStatus returns 429 when the caller is over a quota, 504 when its deadline
// has passed, and otherwise 503.
func (r Reason) HTTPStatus() int {
	switch r {
	case RateLimit, Policy:
		return http.StatusTooManyRequests
	case Expired:
		return http.StatusGatewayTimeout
	}
	return http.StatusServiceUnavailable
}

// Refusal is the error of every guard. Guards share one value between many
// refusals, so treat it as read-only.
type Refusal struct {
	Reason Reason
	// RetryAfter is the earliest that another try is likely to be admitted.
	RetryAfter time.Duration
}

// Error names the reason.
func (r *Refusal) Error() string { return "refused by a guard: " + string(r.Reason) }

// Is matches [ErrRefused] and the refusal's [Reason].
func (r *Refusal) Is(target error) bool { return target == ErrRefused || target == error(r.Reason) }

// AsRefusal returns the refusal in err's chain, or nil.
func AsRefusal(err error) *Refusal {
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal
}

// Outcome is how an admitted call ended.
type Outcome uint8

// The outcomes.
const (
	// Success includes answers such as "not found", which show a healthy callee.
	Success Outcome = iota
	// Failure counts against a breaker. Its speed says nothing about load.
	Failure
	// Timeout counts against a breaker, and is loss to an adaptive limiter.
	Timeout
	// Canceled means that the caller gave up: neither success nor failure.
	Canceled
	// Refused means that a guard further down said no: neither success nor failure.
	Refused
)

// String returns the outcome's name in metrics.
func (o Outcome) String() string {
	return [...]string{"success", "failure", "timeout", "canceled", "refused"}[o]
}

// Classify is the default mapping from an error to an Outcome.
func Classify(err error) Outcome {
	switch {
	case err == nil:
		return Success
	case errors.Is(err, ErrRefused):
		return Refused
	case errors.Is(err, context.Canceled):
		return Canceled
	}
	if timeout, ok := errors.AsType[timeoutError](err); ok && timeout.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return Timeout
	}
	return Failure
}

type timeoutError interface {
	error
	Timeout() bool
}

// Clock returns the time since some fixed moment, and never goes back. Guards
// that share a Clock can share its readings, and run in virtual time.
type Clock func() time.Duration

// OrReal returns c, or if c is nil a monotonic clock that starts now.
func (c Clock) OrReal() Clock {
	if c != nil {
		return c
	}
	start := time.Now()
	return func() time.Duration { return time.Since(start) }
}

// Sleep waits for d, or returns the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
