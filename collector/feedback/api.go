package feedback

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/vagus/vagus/internal/access"
	"github.com/vagus/vagus/internal/httpapi"
	"github.com/vagus/vagus/internal/stats"
	"github.com/vagus/vagus/internal/steer"
)

// The paths for people and scripts. Package steer has those for SDKs.
const (
	StatusPath   = "/api/v1/feedback"
	PolicyPath   = "/api/v1/policy"
	HistoryPath  = PolicyPath + "/history"
	RollbackPath = PolicyPath + "/rollback"
)

const (
	maxBodyBytes = 768 << 10
	watchFor     = 25 * time.Second
)

// Edit is the body of a change of policy.
type Edit struct {
	// Version is the one that the editor read.
	Version *int64       `json:"version"`
	Rules   []steer.Rule `json:"rules"`
	Note    string       `json:"note,omitempty"`
	// Who is used only where the server does not know its users.
	Who string `json:"who,omitempty"`
	// When is ignored, so that a policy can be sent back as it was read.
	When time.Time `json:"when,omitzero"`
	// To is the version to go back to, for a rollback.
	To *int64 `json:"to,omitempty"`
}

// History is the reply at HistoryPath.
type History struct {
	Versions []Version `json:"versions"`
}

// Register adds the service's routes, each behind the scope that it needs.
func (s *Service) Register(mux *http.ServeMux, require func(access.Scope, http.Handler) http.Handler) {
	handle := func(pattern string, scope access.Scope, handler httpapi.Handler) {
		mux.Handle(pattern, require(scope, handler))
	}
	handle("POST "+steer.ReportPath, access.Ingest, s.serveReport)
	handle("GET "+steer.WatchPath, access.Ingest, s.serveWatch)
	handle("PUT "+PolicyPath, access.Admin, s.serveEdit)
	handle("POST "+RollbackPath, access.Admin, s.serveEdit)
	handle("GET "+StatusPath, access.Read, func(w http.ResponseWriter, r *http.Request) error {
		return httpapi.WriteJSON(w, http.StatusOK, s.Status(access.Tenant(r.Context())))
	})
	handle("GET "+HistoryPath, access.Read, func(w http.ResponseWriter, r *http.Request) error {
		if _, err := s.Policies.Current(r.Context(), access.Tenant(r.Context())); err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusOK, History{s.Policies.History(access.Tenant(r.Context()))})
	})
	handle("GET "+PolicyPath, access.Read, func(w http.ResponseWriter, r *http.Request) error {
		current, err := s.Policies.Current(r.Context(), access.Tenant(r.Context()))
		if err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusOK, current)
	})
}

func (s *Service) serveReport(w http.ResponseWriter, r *http.Request) error {
	var report *steer.Report
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err == nil {
		report, err = DecodeReport(text)
	}
	tenant, now := access.Tenant(r.Context()), time.Now()
	if err != nil {
		s.options.Stats.Dropped(stats.Requests, "bad_report", 1)
		return httpapi.BadRequest(err)
	}
	if s.options.Shared {
		err = s.post(tenant, report)
	} else {
		err = s.observe(tenant, report, now)
	}
	if err != nil {
		s.options.Stats.Dropped(stats.Requests, "too_many_reports", 1)
		return err
	}
	advice := s.plan(tenant).Advise(report, now)
	if current, ready, _ := s.Policies.look(tenant); ready && current.hash != report.PolicyHash {
		advice.Policy = current.forSDK(now)
	}
	return httpapi.WriteJSON(w, http.StatusOK, advice)
}

func (s *Service) serveWatch(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), watchFor)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	current, err := s.Policies.await(ctx, access.Tenant(ctx), r.URL.Query().Get("hash"))
	if err = cmp.Or(err, s.stopping.Err()); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, current.forSDK(time.Now()))
}

func (s *Service) serveEdit(w http.ResponseWriter, r *http.Request) (err error) {
	var edit Edit
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&edit); err != nil {
		return httpapi.BadRequest(fmt.Errorf("the policy cannot be read: %w", err))
	}
	ctx, rollback := r.Context(), r.Method == http.MethodPost
	who := cmp.Or(access.User(ctx), edit.Who, "anonymous")
	var made Version
	switch {
	case edit.Version == nil:
		return httpapi.Errorf(http.StatusBadRequest, "version: give the version that you read")
	case rollback && edit.To == nil:
		return httpapi.Errorf(http.StatusBadRequest, "to: give the version to go back to")
	case rollback:
		made, err = s.Policies.Rollback(ctx, access.Tenant(ctx), *edit.Version, *edit.To, who)
	case edit.Rules == nil:
		return httpapi.Errorf(http.StatusBadRequest, "rules: give the whole list, or [] for none")
	default:
		made, err = s.Policies.Change(ctx, access.Tenant(ctx), *edit.Version, edit.Rules, who, edit.Note)
	}
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, made)
}
