package main

import (
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/server"
)

func scheme(settings *config.Config) string {
	if settings.Access.Cert != "" {
		return "https://"
	}
	return "http://"
}

// announce says where a server that has started can be reached.
func announce(w io.Writer, settings *config.Config, at config.Listen) {
	text := "Vagus is ready at " + scheme(settings) + at.HTTP + "\n"
	if at.OTLPHTTP != "" {
		text += fmt.Sprintf("  OTLP/gRPC  %s\n  OTLP/HTTP  %s%s\n", at.OTLPGRPC, scheme(settings), at.OTLPHTTP)
	}
	if len(settings.Roles) > 0 {
		text += "  roles      " + strings.Join(settings.Roles, ", ") + "\n"
	}
	fmt.Fprintf(w, "%s  data       %s\n  sampling   %s\n", text, server.Storage(settings), settings.Sample)
}

// announceTokens prints what --expose made. It goes to standard output, apart from the log.
func announceTokens(w io.Writer, settings *config.Config, at config.Listen, tokens map[access.Scope]string) {
	if host, port, err := net.SplitHostPort(at.OTLPHTTP); err == nil && tokens[access.Ingest] != "" {
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = "host.docker.internal"
			fmt.Fprintln(w, "# From another machine, put this one's name for host.docker.internal.")
			fmt.Fprintln(w, "# Docker on Linux needs --add-host=host.docker.internal:host-gateway.")
		}
		fmt.Fprintf(w, "OTEL_EXPORTER_OTLP_ENDPOINT=%s%s\nOTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf\nOTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%%20%s\n",
			scheme(settings), net.JoinHostPort(host, port), tokens[access.Ingest])
	}
	if tokens != nil && !access.Loopback(at.HTTP) {
		fmt.Fprintf(w, "# The pages and commands take the admin token in %s.\n", settings.Access.Tokens)
	}
}
