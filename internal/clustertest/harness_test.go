//go:build servers

package clustertest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/store/elastic"
)

const (
	kafkaAddress = "127.0.0.1:9092"
	elasticURL   = "http://127.0.0.1:9200"
	influxURL    = "http://127.0.0.1:8086"
	patience     = 3 * time.Minute
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for", what)
		}
	}
}

func servers(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.Command("../../deploy/local/servers", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// site is the program, with topics, indexes and a database of one test's own.
type site struct {
	t                            *testing.T
	dir, program, name, settings string
}

func newSite(t *testing.T, moreSettings string) *site {
	s := &site{t: t, dir: t.TempDir(), name: "test" + strings.ToLower(rand.Text()[:8])}
	s.program, s.settings = filepath.Join(s.dir, "vagus"), filepath.Join(s.dir, "vagus.yaml")
	if output, err := exec.Command("go", "build", "-o", s.program, "../../cmd/vagus").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	must(0, os.WriteFile(s.settings, fmt.Appendf(nil, `
kafka: {brokers: [%q], prefix: %s, partitions: 4, session_timeout: 6s}
elasticsearch: {urls: [%q], prefix: %[2]s}
influxdb: {url: %[4]q, bucket: %[2]s}
%[5]s`, kafkaAddress, s.name, elasticURL, influxURL, moreSettings), 0o600))
	t.Cleanup(s.wipe)
	return s
}

func (s *site) wipe() {
	servers(s.t, "up")
	admin := must(sarama.NewClusterAdmin([]string{kafkaAddress}, nil))
	defer admin.Close()
	for topic := range must(admin.ListTopics()) {
		if strings.HasPrefix(topic, s.name) {
			must(0, admin.DeleteTopic(topic))
		}
	}
	fetch(http.MethodDelete, elasticURL+"/"+s.name+"-*")
	fetch(http.MethodDelete, elasticURL+"/_index_template/"+s.name+"-*")
	fetch(http.MethodPost, influxURL+"/query?q=DROP+DATABASE+"+s.name)
}

// traceStore reads the documents as they are, without collapsing copies as queries do.
func (s *site) traceStore() *elastic.Store {
	settings := config.Default().Elasticsearch
	settings.URLs, settings.Prefix = []string{elasticURL}, s.name
	traces := must(elastic.Open(s.t.Context(), elastic.Options{Settings: settings, Stats: stats.New(), Log: slog.Default()}))
	s.t.Cleanup(func() { traces.Close() })
	return traces
}

// run returns what a command prints to standard output.
func (s *site) run(args ...string) (string, error) {
	command := exec.CommandContext(s.t.Context(), s.program, args...)
	command.Stderr = s.t.Output()
	output, err := command.Output()
	return string(output), err
}

// node is one `vagus serve`, which keeps its ports and its log across restarts.
type node struct {
	*site
	flags          []string
	http, otlpHTTP string
	log            string
	process        *exec.Cmd
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

// member starts a node of the cluster.
func (s *site) member(roles string) *node { return s.start("--config", s.settings, "--roles", roles) }

func (s *site) start(flags ...string) *node {
	n := &node{site: s, http: freeAddress(), otlpHTTP: freeAddress(), log: filepath.Join(s.t.TempDir(), "log")}
	n.flags = append([]string{"serve", "--data", s.t.TempDir(), "--http-addr", n.http, "--otlp-http-addr", n.otlpHTTP, "--otlp-grpc-addr", "127.0.0.1:0"}, flags...)
	n.launch()
	s.t.Cleanup(func() {
		if n.stop(syscall.SIGKILL); s.t.Failed() {
			log := must(os.ReadFile(n.log))
			s.t.Logf("%v:\n%s", flags, log[max(0, len(log)-2000):])
		}
	})
	return n
}

func (n *node) launch() {
	log := must(os.OpenFile(n.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	defer log.Close()
	n.process = exec.Command(n.program, n.flags...)
	n.process.Stdout, n.process.Stderr = log, log
	must(0, n.process.Start())
}

func (n *node) stop(signal syscall.Signal) (clean bool) {
	_ = n.process.Process.Signal(signal) // it may have stopped
	return n.process.Wait() == nil
}

func (n *node) url(path string) string { return "http://" + n.http + path }

func (n *node) awaitReady() *node {
	n.t.Helper()
	eventually(n.t, "a node to be ready", func() bool {
		_, body := fetch(http.MethodGet, n.url("/readyz"))
		return body == "ok\n"
	})
	return n
}

// awaitDrained returns once all that was acknowledged can be read.
func (n *node) awaitDrained() {
	n.t.Helper()
	eventually(n.t, "the backlog to drain", func() bool {
		status, _ := fetch(http.MethodPost, n.url("/api/v1/import/wait"))
		return status == http.StatusOK
	})
}

// metric returns the highest value on /metrics of the series that start with this text.
func (n *node) metric(series string) (highest float64) {
	_, body := fetch(http.MethodGet, n.url("/metrics"))
	for line := range strings.Lines(body) {
		var value float64
		if _, err := fmt.Sscan(line[strings.LastIndexByte(line, ' ')+1:], &value); err == nil && strings.HasPrefix(line, series) {
			highest = max(highest, value)
		}
	}
	return highest
}

type counts struct {
	Service    string
	Spans      int
	ErrorSpans int `json:"error_spans"`
	Requests   int
}

func (n *node) services() (rows []counts, spans int) {
	_, body := fetch(http.MethodGet, n.url("/api/v1/services?since=all"))
	_ = json.Unmarshal([]byte(body), &rows) // a failure reads as no spans
	for _, row := range rows {
		spans += row.Spans
	}
	return rows, spans
}

// fetch returns status 0 if there is no answer.
func fetch(method, url string) (int, string) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, method, url, nil)))
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return response.StatusCode, string(body)
}
