// Package demo runs the sample shop in one process under steady load, with faults
// that can be switched on and off.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vagus/vagus/collector/feedback"
	"github.com/vagus/vagus/internal/client"
	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/internal/steer"
)

const (
	environment    = "demo"
	noFeedbackRule = "demo-no-feedback"
	slowdown       = 6
)

// Options says where the demo keeps its databases and finds Vagus.
type Options struct {
	Dir          string
	Server, OTLP string
	Log          *slog.Logger
}

// Demo is a running shop.
type Demo struct {
	options   Options
	addresses map[string]string // by service
	stops     []func(context.Context) error
	traffic   trafficLog

	switching                                                      sync.Mutex
	spike, slowDatabase, failingDependency, badRelease, noFeedback atomic.Bool
}

// Start starts the shop and its shoppers.
func Start(ctx context.Context, options Options) (*Demo, error) {
	d := &Demo{options: options, addresses: map[string]string{}, traffic: trafficLog{seconds: map[int64]*Traffic{}}}
	if err := d.startShop(ctx); err != nil {
		return nil, errors.Join(err, d.Stop())
	}
	ctx, closeDoors := context.WithCancel(context.WithoutCancel(ctx))
	var shopping sync.WaitGroup
	shopping.Go(func() { d.sendShoppers(ctx) })
	d.onStop(func(context.Context) error {
		closeDoors()
		shopping.Wait()
		return nil
	})
	return d, nil
}

func (d *Demo) onStop(stop func(context.Context) error) { d.stops = append(d.stops, stop) }

// Stop stops all that Start started.
func (d *Demo) Stop() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, stop := range slices.Backward(d.stops) {
		err = errors.Join(err, stop(ctx))
	}
	return err
}

// Shop returns the storefront's base URL.
func (d *Demo) Shop() string { return "http://" + d.addresses["storefront"] }

// Switch is something that a user can turn on.
type Switch struct {
	Name        string `json:"name"`
	Title       string `json:"title"`
	Description string `json:"description"`
	On          bool   `json:"on"`

	state *atomic.Bool
	apply func(ctx context.Context, on bool) error // if the state alone is not enough
}

func (d *Demo) switches() []Switch {
	all := []Switch{
		{Name: "spike", Title: "Traffic spike", Description: "Eight times the shoppers. Searches fill the database's pool.", state: &d.spike},
		{Name: "slow-database", Title: "Slow database", Description: "Every query of the products takes six times as long.", state: &d.slowDatabase, apply: d.slowDisk},
		{Name: "failing-dependency", Title: "Failing dependency", Description: "Recommendations fail. The breaker opens and best sellers stand in.", state: &d.failingDependency},
		{Name: "bad-release", Title: "Bad release", Description: "Checkout 1.5.0 is slower, and fails for a third of the products.", state: &d.badRelease},
		{Name: "no-feedback", Title: "Feedback off", Description: "The services ignore the controller, and refuse cheap and dear requests alike.", state: &d.noFeedback, apply: d.ignoreController},
	}
	for i := range all {
		all[i].On = all[i].state.Load()
	}
	return all
}

func (d *Demo) slowDisk(ctx context.Context, on bool) error {
	return d.administer(ctx, "products-db", "UPDATE disk SET slowdown = iif(?, ?, 1)", on, slowdown)
}

// ignoreController sets the rule that `vagus policy set NAME --feedback=false` would.
func (d *Demo) ignoreController(ctx context.Context, on bool) error {
	server := &client.Client{Server: d.options.Server}
	reply, err := server.Get(ctx, feedback.PolicyPath, nil)
	if err != nil {
		return err
	}
	var edit feedback.Edit
	if err := json.Unmarshal(reply, &edit); err != nil {
		return err
	}
	edit.Who, edit.Note = "demo", ""
	if edit.Rules = slices.DeleteFunc(edit.Rules, func(r steer.Rule) bool { return r.Name == noFeedbackRule }); on {
		edit.Rules = append(edit.Rules, steer.Rule{Name: noFeedbackRule, Scope: steer.Scope{Environment: environment}, Settings: steer.Settings{Feedback: new(false)}})
	}
	body, err := json.Marshal(edit)
	if err == nil {
		_, err = server.Call(ctx, http.MethodPut, feedback.PolicyPath, "application/json", body)
	}
	return err
}

// State is the reply of the demo's API.
type State struct {
	Shop     string   `json:"shop"`
	Switches []Switch `json:"switches"`
	Traffic  Traffic  `json:"traffic"`
}

// Serve answers with the State, after setting the Switch in the body of a POST.
func (d *Demo) Serve(w http.ResponseWriter, r *http.Request) error {
	if r.Method == http.MethodPost {
		var wanted Switch
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&wanted); err != nil {
			return httpapi.BadRequest(err)
		}
		if err := d.set(r.Context(), wanted.Name, wanted.On); err != nil {
			return err
		}
	}
	return httpapi.WriteJSON(w, http.StatusOK, State{Shop: d.Shop(), Switches: d.switches(), Traffic: d.traffic.recent()})
}

func (d *Demo) set(ctx context.Context, name string, on bool) error {
	d.switching.Lock()
	defer d.switching.Unlock()
	for _, s := range d.switches() {
		if s.Name != name {
			continue
		}
		if s.apply != nil {
			if err := s.apply(ctx, on); err != nil {
				return err
			}
		}
		s.state.Store(on)
		return nil
	}
	return httpapi.Errorf(http.StatusBadRequest, "name: there is no switch %q", name)
}
