package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/common/model"

	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/internal/timespec"
)

// PromQL is a query as a user types it. Without Since it is evaluated once, at Until.
type PromQL struct {
	Query, Since, Until string
	Step                time.Duration
}

// PromQLResult is the answer of Prometheus's API.
type PromQLResult struct {
	Raw      json.RawMessage `json:"data"`
	Warnings []string        `json:"warnings"`
}

// PromQL evaluates a query.
func (c *Client) PromQL(ctx context.Context, q PromQL) (result PromQLResult, err error) {
	within, err := timespec.Range(q.Since, q.Until, time.Now())
	if err == nil && q.Since == timespec.All {
		within, err = c.narrowToData(ctx, within)
	}
	if err != nil {
		return result, err
	}
	path, form := "query", url.Values{"query": {q.Query}}
	if q.Since != "" {
		path = "query_range"
		if q.Step <= 0 {
			q.Step = (within.End.Sub(within.Start) / 100).Truncate(10*time.Second) + 10*time.Second
		}
		// The last point is at the end, which is the one that people look at.
		within.Start = within.End.Add(-within.End.Sub(within.Start).Truncate(q.Step))
		form.Set("start", within.Start.UTC().Format(time.RFC3339Nano))
		form.Set("end", within.End.UTC().Format(time.RFC3339Nano))
		form.Set("step", fmt.Sprint(q.Step.Seconds()))
	} else if q.Until != "" {
		form.Set("time", within.End.UTC().Format(time.RFC3339Nano))
	}
	reply, err := c.Call(ctx, http.MethodPost, "/prometheus/api/v1/"+path, "application/x-www-form-urlencoded", []byte(form.Encode()))
	if err != nil {
		return result, err
	}
	err = json.Unmarshal(reply, &result)
	return result, err
}

// narrowToData cuts a range to the time in which the server has metrics.
func (c *Client) narrowToData(ctx context.Context, within store.Range) (store.Range, error) {
	reply, err := c.Get(ctx, "/api/v1/extent", nil)
	if err != nil {
		return within, err
	}
	var extent store.Range
	if err := json.Unmarshal(reply, &extent); err != nil {
		return within, err
	}
	if extent.End.IsZero() {
		extent.End = time.Now()
	}
	if extent.End.Before(within.End) {
		within.End = extent.End
	}
	if within.Start = extent.Start; extent.Start.IsZero() || extent.Start.After(within.End) {
		within.Start = within.End
	}
	return within, nil
}

// Rows lays the result out for people: a series on each row, and each point of a range under it.
func (r PromQLResult) Rows() (rows [][]string, err error) {
	var data struct {
		ResultType model.ValueType
		Result     json.RawMessage
	}
	if err := json.Unmarshal(r.Raw, &data); err != nil {
		return nil, err
	}
	histogram := func(h *model.SampleHistogram) string { return fmt.Sprintf("count %v, sum %v", h.Count, h.Sum) }
	switch data.ResultType {
	case model.ValVector:
		var vector model.Vector
		err = json.Unmarshal(data.Result, &vector)
		for _, sample := range vector {
			value := sample.Value.String()
			if sample.Histogram != nil {
				value = histogram(sample.Histogram)
			}
			rows = append(rows, []string{sample.Metric.String(), value})
		}
	case model.ValMatrix:
		var matrix model.Matrix
		err = json.Unmarshal(data.Result, &matrix)
		when := func(t model.Time) string { return "  " + t.Time().Format(time.DateTime) }
		for _, series := range matrix {
			rows = append(rows, []string{series.Metric.String()})
			for _, point := range series.Values {
				rows = append(rows, []string{when(point.Timestamp), point.Value.String()})
			}
			for _, point := range series.Histograms {
				rows = append(rows, []string{when(point.Timestamp), histogram(point.Histogram)})
			}
		}
	default: // a scalar or a string: a time and a text
		var pair [2]json.RawMessage
		var text string
		err = cmp.Or(json.Unmarshal(data.Result, &pair), json.Unmarshal(pair[1], &text))
		rows = [][]string{{text}}
	}
	return rows, err
}
