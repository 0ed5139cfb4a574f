package access

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/vagus/vagus/internal/config"
)

// NewGate reads the settings. With tokens or a sign-in proxy, this machine needs
// them too, as it may be passing on another's requests; trustLoopback spares it that.
func NewGate(settings config.Access, trustLoopback bool, log *slog.Logger) (g *Gate, err error) {
	g = &Gate{proxy: settings.Proxy}
	for _, from := range settings.Proxy.From {
		network, err := netip.ParsePrefix(from)
		if address, notOne := netip.ParseAddr(from); notOne == nil {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil || network.Bits() == 0 {
			return nil, fmt.Errorf("access.proxy.from has %q, but must name the proxy's own address or network, as in 10.0.3.0/24", from)
		}
		g.from = append(g.from, network)
	}
	if len(g.from) > 0 && (len(settings.Proxy.Hosts) == 0 || settings.Proxy.UserHeader == "") {
		return nil, errors.New("access.proxy needs user_header, and in hosts the names under which people reach the proxy")
	}
	if settings.Tokens != "" {
		if g.tokens, err = watch(log, func(files [][]byte) (tokens, error) { return parseTokens(files[0]) }, settings.Tokens); err != nil {
			return nil, fmt.Errorf("access.tokens: %w", err)
		}
	}
	g.strict = len(g.from) > 0 || g.tokens != nil && !trustLoopback
	return g, nil
}

// Guarded reports whether other machines are asked who they are, so that a listener may be wider than loopback.
func (g *Gate) Guarded() bool { return g.tokens != nil || g.strict }

// ServerTLS returns nil unless the settings name a certificate.
func ServerTLS(settings config.Access, log *slog.Logger) (*tls.Config, error) {
	if settings.Cert == "" && settings.Key == "" {
		return nil, nil
	}
	if settings.Cert == "" || settings.Key == "" {
		return nil, errors.New("TLS needs both access.cert and access.key")
	}
	pair, err := watch(log, func(files [][]byte) (tls.Certificate, error) { return tls.X509KeyPair(files[0], files[1]) }, settings.Cert, settings.Key)
	if err != nil {
		return nil, fmt.Errorf("access.cert and access.key: %w", err)
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(pair.get()), nil },
	}, nil
}

// rereadEvery bounds how long a change to a file goes unseen.
const rereadEvery = time.Second

// watched is a value made from files. While they are broken it keeps the last good one.
type watched[T any] struct {
	paths []string
	parse func(files [][]byte) (T, error)
	log   *slog.Logger

	mu        sync.Mutex
	files     [][]byte
	value     T
	read      time.Time
	complaint string
}

func watch[T any](log *slog.Logger, parse func(files [][]byte) (T, error), paths ...string) (*watched[T], error) {
	w := &watched[T]{paths: paths, parse: parse, log: log}
	return w, w.reread()
}

func (w *watched[T]) get() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.read) >= rereadEvery {
		if err := w.reread(); err == nil {
			w.complaint = ""
		} else if err.Error() != w.complaint {
			w.complaint = err.Error()
			w.log.Error("a changed file cannot be used, so its last good content stays in force", "error", err)
		}
	}
	return w.value
}

func (w *watched[T]) reread() error {
	w.read = time.Now()
	var files [][]byte
	for _, path := range w.paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		files = append(files, content)
	}
	if reflect.DeepEqual(files, w.files) {
		return nil
	}
	value, err := w.parse(files)
	if err != nil {
		return fmt.Errorf("%s: %w", w.paths[0], err)
	}
	w.files, w.value = files, value
	return nil
}
