//go:build browser

package web_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/vagus/vagus/internal/client"
	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/server"
)

// session is Chromium on a real server. It reaches the server through a proxy that
// serves it under a path prefix, and fails the test on any request outside that.
type session struct {
	t    *testing.T
	ctx  context.Context
	api  *client.Client
	base string
	// patience is how long until waits.
	patience time.Duration
}

const prefix = "/tools/vagus"

func newSession(t *testing.T, change func(*config.Config)) *session {
	t.Helper()
	settings := config.Default()
	settings.Data, settings.Listen = t.TempDir(), config.Listen{HTTP: "127.0.0.1:0", OTLPGRPC: "127.0.0.1:0", OTLPHTTP: "127.0.0.1:0"}
	if change != nil {
		change(&settings)
	}
	ready, ended := make(chan config.Listen, 1), make(chan error, 1)
	go func() {
		ended <- server.Run(t.Context(), server.Options{Config: settings, Log: slog.New(slog.DiscardHandler), Ready: func(at config.Listen) { ready <- at }})
	}()
	select {
	case err := <-ended:
		t.Fatal(err)
		return nil
	case at := <-ready:
		t.Cleanup(func() { <-ended })
		return browse(t, at.HTTP)
	}
}

func browse(t *testing.T, address string) *session {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	forward.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, prefix+"/") && r.URL.Path != "/favicon.ico" {
			t.Errorf("a page asked for %s, outside its prefix", r.URL)
		}
		http.StripPrefix(prefix, forward).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)

	ctx, stop := context.WithTimeout(context.Background(), 3*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{chromedp.NoSandbox, chromedp.WindowSize(1400, 900)})...)
	ctx, stopTab := chromedp.NewContext(ctx)
	s := &session{t: t, ctx: ctx, api: &client.Client{Server: address}, base: proxy.URL + prefix + "/", patience: 20 * time.Second}
	s.do(chromedp.Navigate("about:blank"))
	messages, listened := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(listened)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("the browser reports: %s", message)
			}
		}
	}()
	t.Cleanup(func() { stopTab(); stopBrowser(); stop(); <-listened })
	return s
}

func (s *session) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) store(spans []otlp.Span) {
	s.t.Helper()
	for part := range slices.Chunk(spans, 5000) {
		_, err := s.api.Call(s.ctx, http.MethodPost, "/api/v1/import/v1/traces", "application/x-protobuf", otlp.Encode(part))
		s.must(err)
	}
	_, err := s.api.Call(s.ctx, http.MethodPost, "/api/v1/import/wait", "", nil)
	s.must(err)
}

func (s *session) do(steps ...chromedp.Action[chromedp.Void]) {
	s.t.Helper()
	s.must(chromedp.Do(s.ctx, steps...))
}

func (s *session) open(path string) {
	s.t.Helper()
	s.do(chromedp.Navigate(s.base + path))
}

// click uses the mouse, so it fails on what is hidden or covered.
func (s *session) click(selector string) {
	s.t.Helper()
	s.until(fmt.Sprintf("document.readyState === 'complete' && $(%q)?.getClientRects().length", selector))
	at := evaluate[[2]float64](s, fmt.Sprintf(`(e => { e.scrollIntoView({block: "nearest"}); const b = e.getClientRects()[0]; return [b.x + b.width / 2, b.y + b.height / 2] })($(%q))`, selector))
	s.do(chromedp.MouseClickXY(at[0], at[1]))
}

func (s *session) press(keys string) {
	s.t.Helper()
	s.do(chromedp.KeyEvent(keys))
}

// pressSlash is the shortcut to search. Press would type the slash even though the page has taken the key.
func (s *session) pressSlash() {
	s.t.Helper()
	_, err := chromedp.Call(s.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	s.must(err)
}

// script gives an expression $, $$ and text, which take a selector.
func script(expression string) string {
	return `(($, $$, text) => (` + expression + `))(s => document.querySelector(s), s => [...document.querySelectorAll(s)], s => document.querySelector(s)?.textContent ?? "")`
}

func evaluate[T any](s *session, expression string) T {
	s.t.Helper()
	result, err := chromedp.Run(s.ctx, chromedp.Evaluate[T](script(expression), chromedp.EvalAwaitPromise))
	s.must(err)
	return result
}

// until waits for each expression to hold, across any loading of a page.
func (s *session) until(expressions ...string) {
	s.t.Helper()
	for _, expression := range expressions {
		for deadline := time.Now().Add(s.patience); ; time.Sleep(10 * time.Millisecond) {
			holds, err := chromedp.Run(s.ctx, chromedp.Evaluate[bool](script("Boolean("+expression+")")))
			if holds {
				break
			}
			if time.Now().After(deadline) {
				s.t.Fatalf("%s never held (%v) on %s", expression, err, evaluate[string](s, `location.href + "\n" + document.body.innerText.slice(0, 600).replace(/\s+/g, " ")`))
			}
		}
	}
}
