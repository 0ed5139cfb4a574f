//go:build servers

package notify

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/testserver"
)

func TestRealSMTPServer(t *testing.T) {
	address, box := testserver.FreeAddress(t), filepath.Join(t.TempDir(), "box")
	testserver.Run(t, address, "/usr/bin/python3", "-m", "aiosmtpd", "-n", "-l", address, "-c", "aiosmtpd.handlers.Mailbox", box)
	email := &config.Email{Server: address, From: "vagus@example.com", To: []string{"Ops <ops@example.com>"}}
	if err := Send(t.Context(), config.Receiver{Email: email}, hostileNotice(), "http://vagus"); err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob(filepath.Join(box, "new", "*"))
	if len(files) != 1 {
		t.Fatalf("the mailbox has %q", files)
	}
	raw, _ := os.ReadFile(files[0])
	wantPlainMail(t, raw)

	email.Username, email.Password = "vagus", "hunter2"
	if err := Send(t.Context(), config.Receiver{Email: email}, hostileNotice(), "http://vagus"); err == nil {
		t.Error("a refused sign-in passed for a delivery")
	}
}

// Alertmanager passes our alerts on to a webhook, which also shows that our own webhook payload has its fields.
func TestRealAlertmanager(t *testing.T) {
	payloads := make(chan []byte, 10)
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		payloads <- body
	}))
	defer webhook.Close()
	address, settings := testserver.FreeAddress(t), filepath.Join(t.TempDir(), "alertmanager.yaml")
	err := os.WriteFile(settings, []byte("route: {receiver: hook, group_wait: 0s, group_interval: 1s}\nreceivers: [{name: hook, webhook_configs: [{url: '"+webhook.URL+"'}]}]\n"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	testserver.Run(t, address, "prometheus-alertmanager", "--config.file="+settings, "--storage.path=.", "--cluster.listen-address=", "--web.listen-address="+address)

	notice := hostileNotice()
	deliver := func(receiver config.Receiver) (payload webhookPayload, fields []string) {
		t.Helper()
		if err := Send(t.Context(), receiver, notice, "http://vagus"); err != nil {
			t.Fatal(err)
		}
		testserver.Await(t, "the webhook's call", func() bool { return len(payloads) > 0 })
		var top map[string]json.RawMessage
		var alerts []map[string]json.RawMessage
		body := <-payloads
		if json.Unmarshal(body, &payload) != nil || json.Unmarshal(body, &top) != nil || json.Unmarshal(top["alerts"], &alerts) != nil {
			t.Fatalf("got %s", body)
		}
		return payload, append(slices.Sorted(maps.Keys(top)), slices.Sorted(maps.Keys(alerts[0]))...)
	}
	for _, state := range []string{Firing, Resolved} {
		if notice.Alerts[0].State = state; state == Resolved {
			notice.Alerts[0].ResolvedAt = time.Now()
		}
		theirs, theirFields := deliver(config.Receiver{Alertmanager: config.Secret("http://" + address)})
		ours, ourFields := deliver(config.Receiver{Webhook: config.Secret(webhook.URL)})
		if !slices.Equal(ourFields, theirFields) || ours.Version != theirs.Version || ours.Alerts[0].Fingerprint != theirs.Alerts[0].Fingerprint {
			t.Errorf("our payload is %+v with %q; Alertmanager's is %+v with %q", ours, ourFields, theirs, theirFields)
		}
		if theirs.Status != state || theirs.CommonLabels["service"] != hostile || !maps.Equal(ours.CommonAnnotations, theirs.CommonAnnotations) {
			t.Errorf("Alertmanager passed on %+v", theirs)
		}
	}
}
