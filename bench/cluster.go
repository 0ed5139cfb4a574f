//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// openSearch is where deploy/local/servers puts it.
const openSearch = "http://127.0.0.1:9200"

// cluster is the servers that a contender uses, and its indexes there.
type cluster struct {
	servers []string
	indexes string // a pattern that matches nothing but the benchmark's own
	pids    []int
	warm    bool
}

var processID = regexp.MustCompile(`process (\d+)`)

// reset starts the servers if need be, and deletes the contender's indexes.
func (c *cluster) reset(ctx context.Context) error {
	var output []byte
	for _, verb := range []string{"up", "status"} {
		var err error
		if output, err = exec.CommandContext(ctx, "deploy/local/servers", append([]string{verb}, c.servers...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
	}
	c.pids = nil
	for _, match := range processID.FindAllSubmatch(output, -1) {
		pid, _ := strconv.Atoi(string(match[1])) // it is digits
		c.pids = append(c.pids, pid)
	}
	if len(c.pids) != len(c.servers) {
		return errors.New(string(output))
	}
	_, err := fetch(ctx, http.MethodDelete, openSearch+"/"+c.indexes)
	return err
}

// flush makes OpenSearch write what it holds in memory and in its translog.
func (c *cluster) flush(ctx context.Context) error {
	_, flushErr := fetch(ctx, http.MethodPost, openSearch+"/"+c.indexes+"/_flush")
	_, err := fetch(ctx, http.MethodPost, openSearch+"/"+c.indexes+"/_refresh")
	return errors.Join(flushErr, err)
}

// indexBytes is taken after a flush, which frees the segments that merges replaced.
func (c *cluster) indexBytes(ctx context.Context) (int64, error) {
	if err := c.flush(ctx); err != nil {
		return 0, err
	}
	stats, _, err := timedGet[struct {
		All struct {
			Primaries struct {
				Store struct {
					Bytes int64 `json:"size_in_bytes"`
				}
			}
		} `json:"_all"`
	}](ctx, openSearch+"/"+c.indexes+"/_stats/store")
	return stats.All.Primaries.Store.Bytes, err
}

func (b *bench) vagusCluster() contender {
	c := b.vagus("all", "--config", "config.yaml")
	c.cluster = &cluster{servers: []string{"opensearch", "kafka", "influxdb"}, indexes: "vagusbench*"}
	command := c.command
	c.command = func(s *server) ([]string, error) {
		// Fresh names, so that no pass reads another's backlog. `servers wipe` frees them.
		config := fmt.Sprintf(`
kafka: {brokers: ["127.0.0.1:9092"], prefix: %[1]s, partitions: 2}
elasticsearch: {urls: [%[2]q], prefix: %[1]s}
influxdb: {url: "http://127.0.0.1:8086", bucket: %[1]s}
`, fmt.Sprint("vagusbench", time.Now().Unix()), openSearch)
		line, err := command(s)
		return line, errors.Join(err, os.WriteFile(filepath.Join(s.dir, "config.yaml"), []byte(config), 0o600))
	}
	return c
}

// jaegerOpenSearch has one shard and no replica, as Vagus has on one node.
func (b *bench) jaegerOpenSearch(ctx context.Context) (contender, error) {
	const layout = "{shards: 1, replicas: 0}"
	c, err := b.jaeger(ctx, fmt.Sprintf("{opensearch: {server_urls: [%q], indices: {index_prefix: jaegerbench, spans: %[2]s, services: %[2]s}}}", openSearch, layout))
	c.cluster = &cluster{servers: []string{"opensearch"}, indexes: "jaegerbench-*"}
	c.catchUp = func(ctx context.Context, _ *server, spans int) error {
		last, changed := -1, time.Now()
		for ; time.Since(changed) < time.Minute; time.Sleep(200 * time.Millisecond) {
			reply, _, err := timedGet[struct{ Count int }](ctx, openSearch+"/jaegerbench-jaeger-span-*/_count")
			if err != nil || reply.Count >= spans {
				return err
			}
			if reply.Count != last {
				last, changed = reply.Count, time.Now()
			}
		}
		return fmt.Errorf("only %d of %d spans became searchable", last, spans)
	}
	return c, err
}
