package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/vagus/vagus/dashboards"
	"github.com/vagus/vagus/internal/client"
)

func newDashboardsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dashboards",
		Short: "Write Grafana's dashboards and data sources as provisioning files, or push them",
		Long: "Write Grafana's dashboards and data sources as provisioning files, or with --grafana push them.\n" +
			"Pushing takes the token of a service account from $GRAFANA_TOKEN. The data sources get their tokens\n" +
			"from $VAGUS_READ_TOKEN and $INFLUX_READ_TOKEN. Files only name those variables, for Grafana to fill in.",
		Example: `  vagus dashboards --out /etc/grafana/provisioning
  GRAFANA_TOKEN=… vagus dashboards --grafana https://grafana.example.com --vagus-url http://vagus:7470`,
		Args: cobra.NoArgs,
	}
	flags, setup := command.Flags(), dashboards.Setup{}
	out := flags.String("out", "grafana", "the folder to write to")
	seenAs := flags.String("provisioning", "/etc/grafana/provisioning", "that folder's path as Grafana sees it")
	grafana := flags.String("grafana", "", "the URL of a Grafana to push to")
	flags.StringVar(&setup.VagusURL, "vagus-url", client.DefaultServer, "where Grafana reaches Vagus")
	flags.StringVar(&setup.InfluxURL, "influxdb-url", "", "where Grafana reaches InfluxDB, for the dashboard that reads it")
	flags.StringVar(&setup.InfluxBucket, "influxdb-bucket", "vagus", "InfluxDB's bucket or database")
	command.MarkFlagsMutuallyExclusive("out", "grafana")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		for variable, token := range map[string]*string{"VAGUS_READ_TOKEN": &setup.VagusToken, "INFLUX_READ_TOKEN": &setup.InfluxToken} {
			if *token = os.Getenv(variable); *token != "" && *grafana == "" {
				*token = "$" + variable
			}
		}
		var done []string
		switch token := os.Getenv("GRAFANA_TOKEN"); {
		case *grafana == "":
			done, err = setup.Write(*out, *seenAs)
		case token == "":
			err = errors.New("set GRAFANA_TOKEN to the token of a service account with the Admin role")
		default:
			done, err = setup.Push(command.Context(), dashboards.Grafana{URL: *grafana, Token: token})
		}
		if err == nil {
			_, err = fmt.Fprintln(command.OutOrStdout(), strings.Join(done, "\n"))
		}
		return err
	}
	return command
}
