// Package remote is what the clients of Kafka, Elasticsearch and InfluxDB
// share: how a failure is put in words, and whether waiting can cure it.
package remote

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/vagus/vagus/internal/config"
)

type misconfigured struct{ error }

func (m misconfigured) Unwrap() error { return m.error }

// Misconfigured makes an error that only a change of settings or permissions cures.
func Misconfigured(format string, args ...any) error {
	return misconfigured{fmt.Errorf(format, args...)}
}

// IsMisconfigured reports whether waiting is of no use.
func IsMisconfigured(err error) bool { return errors.As(err, new(misconfigured)) }

// Explain puts a failure to connect in words. Section is where its settings are.
func Explain(err error, section string) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Misconfigured("its certificate is not trusted (%w); check the host name and %s.tls.ca", untrusted.Err, section)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the name %s is not found", lookup.Name)
	}
	timeout, isNetwork := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch), errors.As(err, new(tls.RecordHeaderError)):
		return Misconfigured("it does not speak TLS, but the settings under %s ask for it", section)
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("nothing listens there; it is down, or the address is wrong")
	case isNetwork && timeout.Timeout():
		return fmt.Errorf("it does not answer in time: %w", err)
	default:
		return err
	}
}

// Transport makes the HTTP transport for one server.
func Transport(files config.ClientTLS, section string) (*http.Transport, error) {
	trust, err := files.Load(section)
	if err != nil {
		return nil, misconfigured{err}
	}
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSClientConfig:       trust,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: 2 * time.Minute,
		IdleConnTimeout:       time.Minute,
		MaxIdleConnsPerHost:   32,
		// The servers are near, and compress more slowly than the network carries.
		DisableCompression: true,
	}, nil
}

// Finding is the outcome of one step of `vagus check`.
type Finding struct {
	// Subject is what was tried, or what was found if Err is nil.
	Subject string
	Err     error
}

// Excerpt shortens a reply that is quoted in an error.
func Excerpt(reply []byte) string {
	return strings.Join(strings.Fields(fmt.Sprintf("%.300s", reply)), " ")
}
