package notify

import (
	"bytes"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"strings"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/config"
)

const hostile = "shöp\r\nBcc: everyone@example.com <!channel> =?utf-8?q?x?= &"

func hostileNotice() *Notice {
	return &Notice{
		ID: "1", Receiver: "ops", Created: time.Now(), Group: map[string]string{"service": hostile},
		Diagnosis: map[string]string{AnnotationCause: "payments is down\n.\nQUIT"},
		Alerts: []Alert{{
			Name: "HighErrorRate", State: Firing, FiredAt: time.Now(), Summary: hostile,
			Labels: map[string]string{"alertname": "HighErrorRate", "service": hostile},
		}},
	}
}

// wantPlainMail checks that the notice's text added no header and arrived unchanged.
func wantPlainMail(t *testing.T, raw []byte) {
	t.Helper()
	message, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		t.Fatal(err)
	}
	subject, _ := new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	body, _ := io.ReadAll(quotedprintable.NewReader(message.Body))
	if message.Header.Get("Bcc") != "" || !strings.HasPrefix(subject, "[FIRING:1] shöp Bcc: everyone") || !strings.HasSuffix(subject, "HighErrorRate") {
		t.Errorf("got the subject %q, in %q", subject, message.Header)
	}
	if text := strings.ReplaceAll(string(body), "\r", ""); !strings.Contains(text, strings.ReplaceAll(hostile, "\r", "")) || !strings.Contains(text, "down\n.\nQUIT") {
		t.Errorf("got the body %q", body)
	}
}

func TestTextStaysTextInMailAndSlack(t *testing.T) {
	wantPlainMail(t, mailMessage(&config.Email{From: "Vagus <vagus@example.com>", To: []string{"ops@example.com"}}, hostileNotice(), "http://vagus"))
	if message := slackMessage(hostileNotice(), "http://vagus"); strings.ContainsAny(message.Text, "<>") || !strings.Contains(message.Text, "&lt;!channel&gt;") || message.Markdown {
		t.Errorf("got %+v", message)
	}
}
