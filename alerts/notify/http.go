package notify

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/push"
)

func postJSON[T any](ctx context.Context, address, token config.Secret, message T) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return push.Post(ctx, address, token, http.Header{"Content-Type": {"application/json"}}, body)
}

// postedAlert is an alert as Alertmanager takes it, and with the last two fields as it passes it on.
type postedAlert struct {
	Labels       map[string]string `json:"labels"`
	Annotations  map[string]string `json:"annotations"`
	StartsAt     time.Time         `json:"startsAt"`
	EndsAt       time.Time         `json:"endsAt"`
	GeneratorURL string            `json:"generatorURL"`
	Status       string            `json:"status,omitempty"`
	Fingerprint  string            `json:"fingerprint,omitempty"`
}

func posted(notice *Notice, alert Alert, externalURL string) postedAlert {
	annotations := map[string]string{}
	if alert.State == Firing {
		maps.Copy(annotations, notice.Diagnosis)
	}
	maps.Copy(annotations, alert.Annotations)
	return postedAlert{Labels: alert.Labels, Annotations: annotations, StartsAt: alert.FiredAt, EndsAt: alert.ResolvedAt, GeneratorURL: externalURL + "/alerts"}
}

// RefreshEvery is how often Alertmanager must be told again of what is firing.
const RefreshEvery = time.Minute

func alertmanagerAlerts(notice *Notice, externalURL string) (alerts []postedAlert) {
	for _, alert := range notice.Alerts {
		p := posted(notice, alert, externalURL)
		if alert.State == Firing {
			p.EndsAt = time.Now().Add(4 * RefreshEvery)
		}
		alerts = append(alerts, p)
	}
	return alerts
}

// webhookPayload is version 4 of Alertmanager's.
type webhookPayload struct {
	Version           string            `json:"version"`
	GroupKey          string            `json:"groupKey"`
	TruncatedAlerts   int               `json:"truncatedAlerts"`
	Status            string            `json:"status"`
	Receiver          string            `json:"receiver"`
	GroupLabels       map[string]string `json:"groupLabels"`
	CommonLabels      map[string]string `json:"commonLabels"`
	CommonAnnotations map[string]string `json:"commonAnnotations"`
	ExternalURL       string            `json:"externalURL"`
	Alerts            []postedAlert     `json:"alerts"`
}

func webhookMessage(notice *Notice, externalURL string) webhookPayload {
	payload := webhookPayload{
		Version: "4", GroupKey: notice.GroupKey(), Status: notice.Status(), Receiver: notice.Receiver, GroupLabels: notice.Group, ExternalURL: externalURL,
	}
	for i, alert := range notice.Alerts {
		p := posted(notice, alert, externalURL)
		p.Status, p.Fingerprint = alert.State, alert.Fingerprint()
		if payload.Alerts = append(payload.Alerts, p); i == 0 {
			payload.CommonLabels, payload.CommonAnnotations = maps.Clone(p.Labels), maps.Clone(p.Annotations)
		}
		maps.DeleteFunc(payload.CommonLabels, func(name, value string) bool { return p.Labels[name] != value })
		maps.DeleteFunc(payload.CommonAnnotations, func(name, value string) bool { return p.Annotations[name] != value })
	}
	return payload
}

type slackPayload struct {
	Text        string `json:"text"`
	Markdown    bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
}

// slackMessage escapes the three characters with which text could mention people or disguise a link, and turns off formatting.
func slackMessage(notice *Notice, externalURL string) slackPayload {
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	return slackPayload{Text: escape.Replace(notice.title() + "\n" + notice.text(externalURL))}
}
