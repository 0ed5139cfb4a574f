package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/server"
)

func newAgentCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent",
		Short: "Collect this host's spans, metrics and access logs, and forward them",
		Long: "Collect this host's spans, metrics and access logs, and forward them through a spool on disk.\n" +
			"Settings come from flags, then VAGUS_* variables, then the file given with --config.\n" +
			"The backend's token is forward.token, or $VAGUS_FORWARD_TOKEN.",
		Example: `  vagus agent --forward http://vagus:4318
  vagus agent --forward http://vagus:4318 --log shop=/var/log/nginx/access.log --scrape redis=localhost:6379
  vagus agent --config agent.yaml`,
		Args: cobra.NoArgs,
	}
	loadSettings, flags := settingsFlags(command), command.Flags()
	for _, name := range []string{"sample", "roles"} {
		cobra.CheckErr(flags.MarkHidden(name))
	}
	flags.Lookup("data").Usage = "the folder for the spool and the positions in logs"
	flags.Lookup("http-addr").Usage = "the address of /metrics and /healthz"
	to := flags.String("forward", "", "the backend's OTLP/HTTP URL")
	logs := flags.StringArray("log", nil, "an access log to follow, as PATH or SERVICE=PATH; may be repeated")
	targets := flags.StringArray("scrape", nil, "a target, as KIND=ADDRESS; the kinds are memcached, redis, jolokia, nginx, kafka and prometheus")
	command.RunE = func(command *cobra.Command, _ []string) error {
		settings, err := loadSettings()
		if err != nil {
			return err
		}
		settings.Forward.URL = cmp.Or(*to, settings.Forward.URL)
		addInputs(&settings.Inputs, *logs, *targets)
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(50)
		}
		return server.RunAgent(command.Context(), server.Options{
			Config: settings, Log: slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil)),
			Ready: func(at config.Listen) {
				fmt.Fprintf(command.ErrOrStderr(), "The agent is ready at %[1]s%[2]s/metrics\n  OTLP/gRPC  %[3]s\n  OTLP/HTTP  %[1]s%[4]s\n  data       %[5]s\n  sends to   %[6]s\n",
					scheme(&settings), at.HTTP, at.OTLPGRPC, at.OTLPHTTP, settings.Data, cmp.Or(settings.Forward.URL, strings.Join(settings.Kafka.Brokers, ", ")))
			},
		})
	}
	return command
}

func addInputs(inputs *config.Inputs, logs, targets []string) {
	for _, log := range logs {
		service, path, named := strings.Cut(log, "=")
		if !named || strings.Contains(service, "/") {
			service, path = "", log
		}
		inputs.Logs = append(inputs.Logs, config.AccessLog{Service: service, Path: path})
	}
	for _, target := range targets {
		kind, address, _ := strings.Cut(target, "=")
		inputs.Scrape = append(inputs.Scrape, config.Target{Kind: kind, Address: address})
	}
}
