package overload

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vagus/vagus/collector/feedback"
	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
)

var (
	loopback = flag.String("loopback", "", "a scenario for TestLoopback: calls in series, no faults, every service with an SDK")
	program  = flag.String("vagus", "", "the vagus program, for TestLoopback")
	proxied  = flag.Bool("proxied", false, "use plain services behind `vagus proxy` in place of the SDK")
	seconds  = flag.Int("seconds", 0, "shorten each phase of TestLoopback to this")
)

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func startProcess(t *testing.T, address string, environment []string, command ...string) {
	process := exec.CommandContext(t.Context(), command[0], command[1:]...)
	process.Env = append(os.Environ(), environment...)
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = process.Wait() })
	for range 200 {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Fatalf("%v did not start", command)
}

// TestLoopback plays a scenario with a process for each service and a real server, and then in virtual time.
func TestLoopback(t *testing.T) {
	if *loopback == "" {
		t.Skip("a report, not a check: name its file with -loopback")
	}
	s := load(t, *loopback)
	for i := range s.Phases {
		s.Phases[i].For = min(s.Phases[i].For, cmp.Or(time.Duration(*seconds)*time.Second, s.Phases[i].For))
	}
	server, otlp, addresses := freeAddress(t), freeAddress(t), map[string]string{}
	startProcess(t, server, nil, *program, "serve", "--data", t.TempDir(), "--http-addr", server, "--otlp-http-addr", otlp, "--otlp-grpc-addr", freeAddress(t))
	environment := []string{"VAGUS_SERVER=" + server, "VAGUS_POLICY_FILE=off", "OTEL_EXPORTER_OTLP_ENDPOINT=http://" + otlp}
	for name, service := range s.Services {
		addresses[name], s.Services[name] = freeAddress(t), Service{Workers: service.Workers * max(service.Instances, 1)}
		environment = append(environment, "ADDRESS_OF_"+name+"="+addresses[name])
	}
	for name, address := range addresses {
		listen := address
		if *proxied {
			listen = freeAddress(t)
			command := []string{*program, "proxy", "--service", name, "--listen", address, "--upstream", listen, "--guard", "--internal", "--timeout", s.Deadline.String()}
			for _, flow := range s.Flows {
				command = append(command, "--route", "/"+flow.Route+"/")
			}
			startProcess(t, address, environment, command...)
		}
		startProcess(t, listen, append(slices.Clip(environment), "SERVE="+name, "LISTEN="+listen),
			os.Args[0], "-test.run=TestServe", "-loopback", *loopback, fmt.Sprint("-proxied=", *proxied))
	}
	if *explain {
		go func() {
			for second := 1; guard.Sleep(t.Context(), time.Second) == nil; second++ {
				fmt.Printf("%3d%s\n", second, describe(decisionsAt(server)))
			}
		}()
	}
	result := offer(s, addresses)
	for _, second := range result.Seconds {
		fmt.Printf("%.0f ", second.Good)
	}
	virtual := run(t, s, Vagus(true, nil), 0).Mean()
	fmt.Printf("\nreal %.0f/s, virtual %.0f/s, oracle %.0f/s\n", result.Mean().Good, virtual.Good, virtual.Oracle)
}

func decisionsAt(server string) []feedback.Decision {
	var status feedback.Status
	if response, err := http.Get("http://" + server + feedback.StatusPath); err == nil {
		defer response.Body.Close()
		_ = json.NewDecoder(response.Body).Decode(&status) // a line is left empty
	}
	return status.Decisions
}

func get(ctx context.Context, client *http.Client, url string, header http.Header) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode == http.StatusOK
}

func offer(s *Scenario, addresses map[string]string) *Result {
	client := &http.Client{Timeout: s.Deadline, Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}
	result, start := newResult(s), time.Now()
	var mu sync.Mutex
	var all sync.WaitGroup
	for i, flow := range s.Flows {
		all.Go(func() {
			for at := time.Duration(0); result.second(at) != nil; {
				time.Sleep(time.Until(start.Add(at)))
				sent := at
				all.Go(func() {
					if get(context.Background(), client, "http://"+addresses[flow.Service]+"/"+flow.Route+"/", http.Header{}) {
						mu.Lock()
						defer mu.Unlock()
						result.count(i, sent, guard.Success)
					}
				})
				at += time.Duration(rand.ExpFloat64() / (flow.Rate * s.Phases[result.second(at).Phase].load()) * 1e9)
			}
		})
	}
	all.Wait()
	return result
}

// TestServe is one service of TestLoopback, which kills it.
func TestServe(t *testing.T) {
	name := os.Getenv("SERVE")
	if name == "" {
		t.Skip("TestLoopback starts it")
	}
	s, mux := load(t, *loopback), http.NewServeMux()
	service := s.Services[name]
	workers := make(chan struct{}, cmp.Or(service.Workers*max(service.Instances, 1), math.MaxInt32))
	client, handler := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}, http.Handler(mux)
	if !*proxied {
		vagus, err := sdk.Start(t.Context(), sdk.Config{Service: name, Guard: true, Internal: true})
		if err != nil {
			t.Fatal(err)
		}
		client.Transport, handler = vagus.Transport(client.Transport), vagus.Handler(mux)
	}
	for _, flow := range s.Flows {
		// The path after the route says which call of each step leads here.
		mux.HandleFunc("/"+flow.Route+"/", func(w http.ResponseWriter, r *http.Request) {
			step := flow.Step
			for _, turn := range strings.FieldsFunc(r.URL.Path, func(r rune) bool { return r == '/' })[1:] {
				i, _ := strconv.Atoi(turn)
				step = step.Calls[i]
			}
			ctx, cancel := context.WithTimeout(r.Context(), s.Deadline)
			defer cancel()
			select {
			case workers <- struct{}{}:
				time.Sleep(time.Duration(float64(step.Work) * math.Exp(sigma*rand.NormFloat64()-sigma*sigma/2)))
				<-workers
			case <-ctx.Done():
				sdk.Error(w, ctx.Err())
				return
			}
			for i, call := range step.Calls {
				passed := http.Header{"Traceparent": r.Header["Traceparent"], "Tracestate": r.Header["Tracestate"]}
				if !get(ctx, client, fmt.Sprint("http://", os.Getenv("ADDRESS_OF_"+call.Service), r.URL.Path, i, "/"), passed) {
					w.WriteHeader(http.StatusInternalServerError)
					return
				}
			}
		})
	}
	t.Fatal(http.ListenAndServe(os.Getenv("LISTEN"), handler))
}
