package sdk

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/vagus/vagus/internal/gate"
	"github.com/vagus/vagus/internal/steer"
	"github.com/vagus/vagus/sdk/guard"
)

const (
	reportTimeout = 2 * time.Second
	watchTimeout  = time.Minute
	maxReplyBytes = 8 << 20
)

// feedbackClient sends the gate's reports to the server, and brings back advice and policy.
type feedbackClient struct {
	gate    *gate.Gate
	server  string // "" when off
	headers map[string]string
	file    string // "" when off
	logger  *slog.Logger
	http    http.Client
	reached bool // by the last report

	mu     sync.Mutex
	policy steer.Policy
}

// savedPolicy is the policy file.
type savedPolicy struct {
	Format int          `json:"format"`
	Saved  time.Time    `json:"saved"`
	Policy steer.Policy `json:"policy"`
}

func newFeedbackClient(cfg *Config, instance steer.Instance, g *gate.Gate) (*feedbackClient, error) {
	// Its own transport, as the default one may be wrapped to make spans.
	c := &feedbackClient{gate: g, headers: cfg.headers(""), logger: cfg.Logger, http: http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment}}}
	server := cmp.Or(cfg.Server, os.Getenv("VAGUS_SERVER"), "http://localhost:7470")
	if server == Off || sdkDisabled() {
		return c, nil
	}
	var err error
	if c.server, err = baseURL("Server", server); err != nil {
		return nil, err
	}
	switch c.file = cmp.Or(cfg.PolicyFile, os.Getenv("VAGUS_POLICY_FILE")); c.file {
	case Off:
		c.file = ""
	case "":
		if cache, err := os.UserCacheDir(); err == nil {
			c.file = filepath.Join(cache, "vagus", fmt.Sprintf("policy-%x.json", steer.IDOf(instance.Service, c.server+" "+cfg.Tenant+" "+cfg.Token)))
		}
	}
	if err := c.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.logger.Warn("vagus: starting without the saved policy", "file", c.file, "error", err)
	}
	return c, nil
}

func (c *feedbackClient) keepReporting(ctx context.Context) {
	ticker := time.NewTicker(steer.Interval)
	defer ticker.Stop()
	for first := true; ; first = false {
		err := c.report(ctx, c.gate.Report())
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && (c.reached || first):
			c.logger.Warn("vagus: no feedback, so the guards work on their own", "error", err)
		case err == nil && !c.reached && !first && c.server != "":
			c.logger.Info("vagus: feedback is back")
		}
		c.reached = err == nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (c *feedbackClient) report(ctx context.Context, report *steer.Report) error {
	if c.server == "" {
		return nil
	}
	sentAt := c.gate.Clock()
	body, err := json.Marshal(report)
	if err != nil {
		return err
	}
	advice, err := exchangeJSON[steer.Advice](ctx, c, http.MethodPost, steer.ReportPath, body, reportTimeout)
	if err != nil {
		return err
	}
	c.gate.Advise(advice, sentAt)
	if advice.Policy != nil {
		c.adopt(advice.Policy)
	}
	return nil
}

// leave tells the controller that this instance's silence is no fault.
func (c *feedbackClient) leave(ctx context.Context) {
	if c.reached {
		report := c.gate.Report()
		report.Leaving = true
		_ = c.report(ctx, report) // otherwise the controller finds out in a few seconds
	}
	c.http.CloseIdleConnections()
}

// watchPolicy keeps a request open, which the server answers when the policy changes.
// Where something in between will not have that, reports bring the change a second later.
func (c *feedbackClient) watchPolicy(ctx context.Context) {
	for pause := time.Duration(0); c.server != "" && guard.Sleep(ctx, pause) == nil; {
		c.mu.Lock()
		path := steer.WatchPath + "?hash=" + url.QueryEscape(c.policy.Hash)
		c.mu.Unlock()
		pause = time.Second + rand.N(2*time.Second)
		if policy, err := exchangeJSON[steer.Policy](ctx, c, http.MethodGet, path, nil, watchTimeout); err == nil && c.adopt(policy) {
			pause = 10 * time.Millisecond
		}
	}
}

func exchangeJSON[T any](ctx context.Context, c *feedbackClient, method, path string, body []byte, timeout time.Duration) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for name, value := range c.headers {
		request.Header.Set(name, value)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %s: %.200q", response.Status, text)
	}
	reply := new(T)
	return reply, json.Unmarshal(text, reply)
}

// adopt applies and saves a policy, and reports whether the instance now has it.
func (c *feedbackClient) adopt(policy *steer.Policy) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if policy.Hash == c.policy.Hash {
		return true
	}
	if policy.Version < c.policy.Version && policy.Now.Sub(c.policy.Now).Abs() < steer.LeaseLife {
		return false // it was overtaken on the way, or comes from a node that is behind
	}
	if err := c.gate.SetPolicy(*policy, 0); err != nil {
		c.logger.Error("vagus: keeping the old policy", "refused_version", policy.Version, "error", err)
		return false
	}
	c.policy = *policy
	if err := c.save(); err != nil {
		c.logger.Warn("vagus: cannot save the policy", "file", c.file, "error", err)
	}
	return true
}

func (c *feedbackClient) save() error {
	if c.file == "" {
		return nil
	}
	text, err := json.Marshal(savedPolicy{Format: 1, Saved: time.Now(), Policy: c.policy})
	if err != nil {
		return err
	}
	temporary := fmt.Sprintf("%s.%x", c.file, rand.Uint64())
	defer os.Remove(temporary)
	if err := errors.Join(os.MkdirAll(filepath.Dir(c.file), 0o700), os.WriteFile(temporary, text, 0o600)); err != nil {
		return err
	}
	return os.Rename(temporary, c.file)
}

func (c *feedbackClient) load() error {
	text, err := os.ReadFile(c.file)
	if err != nil {
		return err
	}
	var saved savedPolicy
	if err := json.Unmarshal(text, &saved); err != nil {
		return err
	}
	if saved.Format != 1 {
		return fmt.Errorf("its format is %d, and this SDK reads 1", saved.Format)
	}
	age := time.Since(saved.Saved)
	if age < 0 { // the clock has gone back, so no rule that expires can be trusted
		age = math.MaxInt64 / 2
	}
	if err := c.gate.SetPolicy(saved.Policy, age); err != nil {
		return err
	}
	c.policy = saved.Policy
	return nil
}
