package server

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/vagus/vagus/internal/access"
)

func (s *server) openGate() (err error) {
	if s.gate, err = access.NewGate(s.Config.Access, s.TrustLoopback, s.Log); err != nil {
		return err
	}
	s.tls, err = access.ServerTLS(s.Config.Access, s.Log)
	return err
}

func (s *server) grpcOptions() []grpc.ServerOption {
	if s.tls == nil {
		return nil
	}
	return []grpc.ServerOption{grpc.Creds(credentials.NewTLS(s.tls))}
}

// checkAddresses refuses one that other machines could reach without saying who they are.
func (s *server) checkAddresses() error {
	for _, port := range s.ports() {
		host, _, err := net.SplitHostPort(*port.address)
		if err != nil {
			return fmt.Errorf("%s is %q, but must be a host and a port, as in localhost:7470", port.flag, *port.address)
		}
		if !access.Loopback(host) && !s.gate.Guarded() {
			return fmt.Errorf("%s is %q, which other machines could reach without a token; use localhost, add --expose, or set access.tokens", port.flag, *port.address)
		}
	}
	return nil
}

// Expose opens the OTLP ports on every address, behind tokens that it keeps in the
// data folder. This machine goes on without one. It returns a token for each scope.
func (o *Options) Expose() (map[access.Scope]string, error) {
	c := &o.Config
	if c.Access.Tokens != "" {
		return nil, errors.New("--expose makes tokens of its own; with access.tokens, name the wider addresses under listen instead")
	}
	for _, address := range []*string{&c.Listen.OTLPGRPC, &c.Listen.OTLPHTTP} {
		if host, port, err := net.SplitHostPort(*address); err == nil && access.Loopback(host) {
			*address = net.JoinHostPort("0.0.0.0", port)
		}
	}
	c.Access.Tokens, o.TrustLoopback = filepath.Join(c.Data, "tokens.yaml"), true
	return access.EnsureTokens(c.Access.Tokens)
}
