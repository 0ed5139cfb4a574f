// Package workload makes the spans that benchmarks and load tests send, and
// works out the answers that a backend must give for them.
package workload

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

const (
	// spansPerSecond is the rate at which the imagined shop makes spans.
	spansPerSecond = 10_000
	// An SDK exports when it has this many spans, or after this long.
	batchSpans = 512
	batchDelay = 5 * time.Second

	instances = 3
)

// step is one thing that an operation does: local work, a database query or a
// call to another operation.
type step struct {
	chance       float64
	work, query  string
	system, call string
}

type operation struct {
	service string
	route   string // an HTTP route, or else the operation is a gRPC method
	ownMs   float64
	steps   []step
}

func work(name string) step                 { return step{chance: 1, work: name} }
func call(chance float64, name string) step { return step{chance: chance, call: name} }
func query(chance float64, system, text string) step {
	return step{chance: chance, system: system, query: text}
}

// shop is the call graph. Operations with a route are where traces start.
func shop() map[string]operation {
	const redis, postgres = "redis", "postgresql"
	return map[string]operation{
		"GET /product/{id}": {"frontend", "/product/{id}", 3, []step{
			call(1, "Auth/Verify"), call(1, "Catalog/GetProduct"), call(.95, "Recommendation/List"), call(.8, "Currency/Convert"), work("render page")}},
		"GET /search": {"frontend", "/search", 4, []step{
			call(1, "Auth/Verify"), call(1, "Search/Query"), call(.9, "Ads/GetAds"), work("render page")}},
		"POST /cart/{id}": {"frontend", "/cart/{id}", 2, []step{
			call(1, "Auth/Verify"), call(1, "Catalog/GetProduct"), call(1, "Cart/AddItem")}},
		"POST /checkout": {"frontend", "/checkout", 5, []step{
			call(1, "Auth/Verify"), call(1, "Checkout/PlaceOrder"), work("render page")}},
		"Auth/Verify": {"auth", "", .4, []step{query(1, redis, "GET session:?")}},
		"Catalog/GetProduct": {"catalog", "", .8, []step{
			query(1, redis, "GET product:?"), query(.3, postgres, "SELECT id, name, description, price_cents FROM products WHERE id = $1"), call(.5, "Inventory/Check")}},
		"Inventory/Check":     {"inventory", "", .6, []step{query(1, postgres, "SELECT warehouse, quantity FROM stock WHERE product_id = $1")}},
		"Recommendation/List": {"recommendation", "", 9, []step{work("rank candidates"), call(.85, "Catalog/GetProduct")}},
		"Currency/Convert":    {"currency", "", .2, nil},
		"Search/Query":        {"search", "", 14, []step{work("parse query"), call(.9, "Catalog/GetProduct")}},
		"Ads/GetAds":          {"ads", "", 6, []step{query(1, redis, "SRANDMEMBER ads:? ?")}},
		"Cart/AddItem":        {"cart", "", .7, []step{query(1, redis, "HGET cart:? items"), query(1, redis, "HSET cart:? items ?")}},
		"Cart/GetCart":        {"cart", "", .5, []step{query(1, redis, "HGET cart:? items")}},
		"Checkout/PlaceOrder": {"checkout", "", 4, []step{
			call(1, "Cart/GetCart"), call(1, "Inventory/Check"), call(1, "Currency/Convert"), call(1, "Payment/Charge"), call(1, "Shipping/Ship"),
			query(1, postgres, "INSERT INTO orders (id, user_id, total_cents, state) VALUES ($1, $2, $3, $4)")}},
		"Payment/Charge": {"payment", "", 60, []step{work("check fraud"), query(1, postgres, "INSERT INTO charges (order_id, amount_cents) VALUES ($1, $2)")}},
		"Shipping/Ship":  {"shipping", "", 12, []step{work("quote carrier")}},
	}
}

// process is one instance of a service, with the spans that its SDK has not exported yet.
type process struct {
	address string
	scopes  map[string]*otlp.Scope
	waiting []otlp.Span
	since   uint64
}

type generator struct {
	random     *rand.Rand
	operations map[string]operation
	processes  map[string][]*process
	all        []*process
	requests   [][]byte
	made       int

	// Of the trace being made.
	trace         otlp.TraceID
	user, product int64
}

// Seeded returns export requests with at least this many spans of a web shop:
// about 17 to a trace and 350 bytes each, with random ids and high-cardinality
// attributes, batched per process as SDKs batch, and ending shortly before end.
// Equal arguments give equal requests, and another seed gives other ids.
func Seeded(seed uint64, spans int, end time.Time) [][]byte {
	g := &generator{random: rand.New(rand.NewPCG(seed, 1)), operations: shop(), processes: map[string][]*process{}}
	entries := []string{
		"GET /product/{id}", "GET /product/{id}", "GET /product/{id}", "GET /product/{id}", "GET /product/{id}",
		"GET /search", "GET /search", "POST /cart/{id}", "POST /cart/{id}", "POST /checkout",
	}
	const spanGap = time.Second / spansPerSecond
	first := uint64(end.Add(-time.Duration(spans)*spanGap - 10*time.Second).UnixNano())
	for g.made < spans {
		now := first + uint64(g.made)*uint64(spanGap) + g.random.Uint64N(uint64(17*spanGap))
		binary.BigEndian.PutUint64(g.trace[:], g.random.Uint64())
		binary.BigEndian.PutUint64(g.trace[8:], g.random.Uint64())
		g.user, g.product = g.random.Int64N(1_000_000), g.random.Int64N(50_000)
		g.serve(entries[g.random.IntN(len(entries))], 0, now, g.pick)
		for _, p := range g.all {
			if len(p.waiting) > 0 && now > p.since+uint64(batchDelay) {
				g.export(p)
			}
		}
	}
	for _, p := range g.all {
		g.export(p)
	}
	return g.requests
}

func (g *generator) pick(service string) *process {
	for len(g.processes[service]) < instances {
		pod := fmt.Sprintf("%s-%09x-%05x", service, g.random.Uint64N(1<<36), g.random.Uint64N(1<<20))
		p := &process{address: fmt.Sprintf("10.42.%d.%d", g.random.IntN(16), 2+g.random.IntN(250)), scopes: map[string]*otlp.Scope{}}
		resource := otlp.NewScope(
			otlp.String(otlp.KeyService, service), otlp.String(otlp.KeyVersion, "2.14.1"), otlp.String(otlp.KeyEnvironment, "production"),
			otlp.String("k8s.pod.name", pod), otlp.String("k8s.namespace.name", "shop"), otlp.String("host.name", "node-"+strconv.Itoa(g.random.IntN(12))),
			otlp.String("telemetry.sdk.name", "opentelemetry"), otlp.String("telemetry.sdk.language", "go"), otlp.String("telemetry.sdk.version", "1.38.0")).Resource
		for _, library := range [...]string{"http", "grpc", "db", "app"} {
			name := "shop/instrumentation/" + library
			raw := append([]byte{1<<3 | 2, byte(len(name))}, name...)
			p.scopes[library] = &otlp.Scope{Resource: resource, Name: []byte(name), Raw: raw}
		}
		g.processes[service], g.all = append(g.processes[service], p), append(g.all, p)
	}
	return g.processes[service][g.random.IntN(instances)]
}

// after adds a log-normal time with the given median, and now and then a stall.
func (g *generator) after(start uint64, medianMs float64) uint64 {
	ms := medianMs * math.Exp(0.6*g.random.NormFloat64())
	if g.random.IntN(2000) == 0 {
		ms += 150 * math.Exp(0.7*g.random.NormFloat64())
	}
	return start + uint64(ms*1e6)
}

func (g *generator) start(p *process, library, name string, kind otlp.Kind, parent otlp.SpanID, at uint64) otlp.Span {
	return otlp.Span{
		Scope: p.scopes[library], TraceID: g.trace, ID: otlp.SpanID(g.random.Uint64() | 1<<g.random.IntN(64)), ParentID: parent,
		Name: []byte(name), Kind: kind, Start: at, Flags: 0x101,
	}
}

func (g *generator) finish(p *process, s otlp.Span, end uint64, attributes ...otlp.Attribute) {
	s.End, s.Attributes = end, attributes
	if len(p.waiting) == 0 {
		p.since = end
	}
	g.made++
	if p.waiting = append(p.waiting, s); len(p.waiting) == batchSpans {
		g.export(p)
	}
}

func (g *generator) export(p *process) {
	if len(p.waiting) > 0 {
		slices.SortStableFunc(p.waiting, func(a, b otlp.Span) int { return slices.Compare(a.Scope.Name, b.Scope.Name) })
		g.requests = append(g.requests, slices.Clone(otlp.Encode(p.waiting)))
		p.waiting = p.waiting[:0]
	}
}

func (g *generator) serve(name string, parent otlp.SpanID, at uint64, on func(service string) *process) (end uint64, failed bool) {
	op := g.operations[name]
	p, library := on(op.service), "grpc"
	if op.route != "" {
		library = "http"
	}
	s := g.start(p, library, name, otlp.KindServer, parent, at)
	now := g.after(at, op.ownMs/2)
	for _, step := range op.steps {
		if !failed && g.random.Float64() < step.chance {
			now, failed = g.perform(p, step, s.ID, g.after(now, .02))
		}
	}
	now = g.after(now, op.ownMs/2)
	if !failed && g.random.IntN(500) == 0 {
		failed = true
		s.Events = [][]byte{otlp.Event{Time: now, Name: []byte("exception"), Attributes: otlp.Attributes{
			otlp.String("exception.type", "*net.OpError"),
			otlp.String("exception.message", fmt.Sprintf("read tcp %s:%d: connection reset by peer", p.address, 32768+g.random.IntN(28000))),
		}}.Encode()}
	}
	setStatus(&s, failed)
	if op.route != "" {
		g.finish(p, s, now, g.httpAttributes(name, op.route, failed)...)
	} else {
		g.finish(p, s, now, append(rpcAttributes(name, op.service, failed),
			otlp.String("network.peer.address", g.all[g.random.IntN(instances)].address),
			otlp.Int("network.peer.port", 32768+g.random.Int64N(28000)),
			otlp.String("user.id", g.userID()))...)
	}
	return now, failed
}

func (g *generator) perform(p *process, st step, parent otlp.SpanID, at uint64) (end uint64, failed bool) {
	switch {
	case st.work != "":
		end = g.after(at, 1.5)
		g.finish(p, g.start(p, "app", st.work, otlp.KindInternal, parent, at), end,
			otlp.String("code.function.name", "shop/internal/handlers.(*Service).Handle"),
			otlp.Int("app.product.id", g.product), otlp.Int("app.items.count", 1+g.random.Int64N(40)))
	case st.query != "":
		verb, _, _ := strings.Cut(st.query, " ")
		median, port := .25, int64(6379)
		if st.system != "redis" {
			median, port = 1.8, 5432
		}
		end = g.after(at, median)
		g.finish(p, g.start(p, "db", verb, otlp.KindClient, parent, at), end,
			otlp.String("db.system.name", st.system), otlp.String("db.namespace", "shop"), otlp.String("db.operation.name", verb),
			otlp.String("db.query.text", st.query), otlp.String("server.address", st.system+".shop.svc.cluster.local"), otlp.Int("server.port", port))
	default:
		callee := g.operations[st.call].service
		s := g.start(p, "grpc", st.call, otlp.KindClient, parent, at)
		var address string
		end, failed = g.serve(st.call, s.ID, g.after(at, .15), func(service string) *process {
			target := g.pick(service)
			address = target.address
			return target
		})
		end = g.after(end, .15)
		setStatus(&s, failed)
		g.finish(p, s, end, append(rpcAttributes(st.call, callee, failed), otlp.String("network.peer.address", address))...)
	}
	return end, failed
}

func setStatus(s *otlp.Span, failed bool) {
	if failed {
		s.Status, s.StatusMessage = otlp.StatusError, []byte("upstream unavailable")
	}
}

func (g *generator) userID() string { return fmt.Sprintf("u%07d", g.user) }

func rpcAttributes(name, service string, failed bool) otlp.Attributes {
	group, method, _ := strings.Cut(name, "/")
	code := int64(0)
	if failed {
		code = 14
	}
	return otlp.Attributes{
		otlp.String("rpc.system", "grpc"), otlp.String("rpc.service", "shop.v1."+group), otlp.String("rpc.method", method),
		otlp.Int(otlp.KeyGRPCStatus, code), otlp.String("server.address", service+".shop.svc.cluster.local"), otlp.Int("server.port", 8080),
		otlp.String("network.transport", "tcp"), otlp.String("network.protocol.version", "2"),
	}
}

func (g *generator) httpAttributes(name, route string, failed bool) otlp.Attributes {
	agents := [...]string{
		"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
		"Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148",
		"Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
	}
	method, _, _ := strings.Cut(name, " ")
	status := int64(200)
	if failed {
		status = 503
	}
	return otlp.Attributes{
		otlp.String("http.request.method", method), otlp.String(otlp.KeyRoute, route), otlp.Int(otlp.KeyHTTPStatus, status),
		otlp.String("url.path", strings.Replace(route, "{id}", strconv.FormatInt(g.product, 10), 1)), otlp.String("url.scheme", "https"),
		otlp.String("server.address", "shop.example.com"), otlp.String("user_agent.original", agents[g.user%3]),
		otlp.String("client.address", fmt.Sprintf("100.%d.%d.%d", 64+g.random.IntN(64), g.random.IntN(256), g.random.IntN(256))),
		otlp.Int("http.response.body.size", 2000+g.random.Int64N(60_000)), otlp.String("user.id", g.userID()),
		otlp.String("request.id", fmt.Sprintf("%016x", g.random.Uint64())),
	}
}
