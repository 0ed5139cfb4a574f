//go:build servers

package agenttest

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vagus/vagus/dashboards"
	"github.com/vagus/vagus/internal/testserver"
)

// fromEnvironment returns a variable that .ci/steps/50-inputs sets.
func fromEnvironment(t *testing.T, name string) string {
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("$%s is not set; .ci/steps/50-inputs runs these tests", name)
	}
	return value
}

// nginx is a real one. It answers / with 200 and /broken with 500, and logs both to log.
type nginx struct{ url, log, dir string }

func startNginx(t *testing.T, format string) nginx {
	address, dir := testserver.FreeAddress(t), t.TempDir()
	n := nginx{"http://" + address, filepath.Join(dir, "access.log"), dir}
	must(t, os.WriteFile(dir+"/nginx.conf", fmt.Appendf(nil, `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
		http {
			%s
			access_log access.log ours; keepalive_requests 1000000;
			client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			server {
				listen %s;
				location / { return 200 ok; }
				location /broken { return 500; }
				location = /status { stub_status; access_log off; }
			}
		}`, format, address), 0o600))
	testserver.Run(t, address, "nginx", "-e", "stderr", "-p", dir, "-c", "nginx.conf")
	return n
}

func (n nginx) reopen(t *testing.T) {
	if output, err := exec.Command("nginx", "-e", "stderr", "-p", n.dir, "-c", "nginx.conf", "-s", "reopen").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// awaitBoard waits until every query of a dashboard has data, but those of the panels whose titles start with except.
func (r *running) awaitBoard(kind, except string) {
	r.t.Helper()
	variables, asked := strings.NewReplacer("$service", ".*", "$environment", ".*", "$__rate_interval", "5m"), 0
	for _, board := range dashboards.Boards() {
		for _, panel := range board.Panels {
			for _, query := range panel.Queries {
				if board.UID == "vagus-"+kind && (except == "" || !strings.HasPrefix(panel.Title, except)) {
					r.awaitSeries(variables.Replace(query.Expr))
					asked++
				}
			}
		}
	}
	if asked == 0 {
		r.t.Errorf("%s has no dashboard", kind)
	}
}

func get(t *testing.T, client *http.Client, url string) int {
	response, err := client.Get(url)
	if err != nil {
		t.Error(err)
		return 0
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); err != nil {
		t.Error(err)
	}
	return response.StatusCode
}
