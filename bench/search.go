//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net/url"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/vagus/vagus/bench/workload"
	"github.com/vagus/vagus/internal/otlp"
)

// searchPasses is how many times -spans the larger store holds.
const searchPasses = 10

// searched is a server with what is known of the spans in it.
type searched struct {
	*server
	name        string
	first, last time.Time
	ids         []otlp.TraceID
	probes      []workload.Probe
	newest      *workload.Truth
}

// searchCheck times reading: Vagus and Jaeger on the same spans, and Vagus on ten times as many.
// The three are asked in turn, so that a noisy moment costs each the same.
func (b *bench) searchCheck(ctx context.Context) error {
	jaeger, err := b.jaeger(ctx, badgerStore)
	if err != nil {
		return err
	}
	var servers []*searched
	end := time.Now().Add(-15 * time.Second)
	for i, c := range []contender{jaeger, b.vagus("all"), b.vagus("all")} {
		s, err := b.newServer(c)
		if err != nil {
			return err
		}
		defer s.discard()
		passes := []int{1, 1, searchPasses}[i]
		next := &searched{server: s, name: fmt.Sprintf("%s %gM", []string{"jaeger", "vagus", "vagus"}[i], float64(passes*b.spans)/1e6)}
		log.Printf("%s: loading", next.name)
		if err := b.fill(ctx, next, passes, end); err != nil {
			return s.failed(err)
		}
		servers = append(servers, next)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "median ms\t%s\t%s\t%s\t\n", servers[0].name, servers[1].name, servers[2].name)
	for _, read := range reads(b.reads) {
		figures, err := read.time(ctx, servers)
		if err != nil {
			return fmt.Errorf("%s: %w", read.name, err)
		}
		fmt.Fprintf(table, "%s\t%s\t\n", read.name, strings.Join(figures, "\t"))
	}
	return table.Flush()
}

// fill sends passes of the seeded workload, one after another in time. The last is the same for every server.
func (b *bench) fill(ctx context.Context, s *searched, passes int, end time.Time) error {
	if err := s.start(ctx); err != nil {
		return err
	}
	for back := passes - 1; back >= 0; back-- {
		requests := workload.Seeded(uint64(1+back), b.spans, end.Add(-time.Duration(back*b.spans)*100*time.Microsecond))
		truth, err := workload.Survey(requests)
		if err != nil {
			return err
		}
		if err := workload.Send(ctx, requests, b.senders, workload.OverHTTP(s.otlpHTTP, "application/x-protobuf")); err != nil {
			return err
		}
		if s.first.IsZero() {
			s.first = truth.First
		}
		s.last, s.newest = truth.Last, truth
		s.ids, s.probes = append(s.ids, truth.SampleTraces(b.reads)...), append(s.probes, workload.SampleAttributes(requests, b.reads)...)
	}
	if s.catchUp != nil {
		if err := s.catchUp(ctx, s.server, 0); err != nil {
			return err
		}
	}
	_, err := s.idle(ctx)
	return err
}

// read is one kind of request. Its path differs from call to call where the data allows.
type read struct {
	name  string
	times int
	// path returns "" for a server that cannot answer.
	path func(s *searched, random *rand.Rand) string
	// want is a text that a right reply has, at least this often.
	want  string
	least int
}

func reads(times int) []read {
	search := func(s *searched, parameters url.Values) string {
		parameters.Set("start", strconv.FormatInt(s.first.UnixMicro(), 10))
		parameters.Set("end", strconv.FormatInt(s.last.UnixMicro()+1, 10))
		parameters.Set("limit", strconv.Itoa(searchLimit))
		return s.jaegerAPI + "/traces?" + parameters.Encode()
	}
	byTag := func(s *searched, service, key, value string) string {
		tags, _ := json.Marshal(map[string]string{key: value}) // strings always encode
		return search(s, url.Values{"service": {service}, "tags": {string(tags)}})
	}
	own := func(path string) func(*searched, *rand.Rand) string {
		return func(s *searched, random *rand.Rand) string {
			if !s.counts {
				return ""
			}
			return strings.ReplaceAll(path, "$ID", s.ids[random.IntN(len(s.ids))].String())
		}
	}
	scan := func(name, query string) read {
		return read{name, 5, own("/api/v1/traces?since=all&q=" + url.QueryEscape(query)), `{"traces":[],"limited":false}`, 1}
	}
	const trace, page = `"processes":`, "</html>"
	return []read{
		{"Trace by id", times, func(s *searched, random *rand.Rand) string {
			return s.jaegerAPI + "/traces/" + s.ids[random.IntN(len(s.ids))].String()
		}, trace, 1},
		{"A rare attribute value", times, func(s *searched, random *rand.Rand) string {
			probe := s.probes[random.IntN(len(s.probes))]
			return byTag(s, probe.Service, probe.Key, probe.Value)
		}, trace, 1},
		{"First 20 of a common value", times / 4, func(s *searched, random *rand.Rand) string {
			return byTag(s, []string{"auth", "catalog", "cart", "ads"}[random.IntN(4)], "db.system.name", "redis")
		}, trace, searchLimit},
		{"First 20 of the slowest 1%", times / 4, func(s *searched, random *rand.Rand) string {
			service := []string{"frontend", "auth", "catalog", "search", "payment"}[random.IntN(5)]
			least := s.newest.Services[service].Quantile(0.99 + 0.002*random.Float64())
			return search(s, url.Values{"service": {service}, "minDuration": {fmt.Sprintf("%dus", least.Microseconds())}})
		}, trace, 1},
		scan("Structural scan, on outlines", `{ resource.service.name = "catalog" } >> { resource.service.name = "frontend" }`),
		scan("Structural scan, on attributes", `{ span.db.system.name = "redis" } >> { span.rpc.system = "grpc" }`),
		{"why frontend", 5, own("/api/v1/why?service=frontend"), `"findings":`, 1},
		{"Page: services", 9, own("/"), page, 1},
		{"Page: a service", 9, own("/service?name=frontend"), page, 1},
		{"Page: search", 9, own("/search?q=" + url.QueryEscape("{ status = error }")), page, 1},
		{"Page: a trace", 9, own("/trace?id=$ID"), page, 1},
		{"Page: map", 9, own("/map"), page, 1},
	}
}

func (r read) time(ctx context.Context, servers []*searched) (figures []string, err error) {
	times := make([][]time.Duration, len(servers))
	for call := range max(r.times, 1) {
		for i, s := range servers {
			path := r.path(s, rand.New(rand.NewPCG(uint64(call), 1)))
			if path == "" {
				continue
			}
			began := time.Now()
			body, err := fetch(ctx, "GET", s.url(path))
			if times[i] = append(times[i], time.Since(began)); err != nil {
				return nil, err
			}
			if strings.Count(string(body), r.want) < r.least {
				return nil, fmt.Errorf("%s gave a wrong reply to %s: %.200s", s.name, path, body)
			}
		}
	}
	for _, all := range times {
		figure := "-"
		if len(all) > 0 {
			figure = fmt.Sprintf("%.2f", medianMillis(all))
		}
		figures = append(figures, figure)
	}
	return figures, nil
}
