package e2b

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/ports"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

const (
	defaultTimeout = 5 * time.Minute
	// neverIdle keeps a sandbox running until its timeout, as E2B's users expect.
	neverIdle = 365 * 24 * time.Hour
)

var errNoMemory = errUnsupported("pausing or resuming a sandbox without its memory")

func (f *Frontend) routeControl() {
	for pattern, handle := range map[string]handler{
		"POST /sandboxes":                 (*visit).createSandbox,
		"POST /v2/sandboxes":              (*visit).createSandbox,
		"GET /sandboxes":                  listing(jobs.SandboxRunning),
		"GET /v2/sandboxes":               listing(jobs.SandboxRunning, jobs.SandboxPaused),
		"GET /sandboxes/{id}":             onSandbox((*visit).getSandbox),
		"DELETE /sandboxes/{id}":          (*visit).killSandbox,
		"POST /sandboxes/{id}/timeout":    onSandbox((*visit).setTimeout),
		"POST /sandboxes/{id}/pause":      onSandbox((*visit).pauseSandbox),
		"POST /sandboxes/{id}/resume":     onSandbox((*visit).resumeSandbox),
		"POST /sandboxes/{id}/connect":    onSandbox((*visit).connectSandbox),
		"POST /v2/sandboxes/{id}/connect": onSandbox((*visit).connectSandbox),
		"POST /sandboxes/{id}/fork":       onSandbox((*visit).forkSandbox),

		"GET /sandboxes/metrics":         unsupported("a sandbox's metrics"),
		"GET /sandboxes/{id}/metrics":    unsupported("a sandbox's metrics"),
		"PUT /sandboxes/{id}/network":    unsupported("a sandbox's own rules for outbound traffic"),
		"POST /sandboxes/{id}/snapshots": unsupported("snapshots as templates"),
		"/":                              unsupported("this part of E2B's API, as it has no template builds, snapshots, volumes, secrets or logs"),
	} {
		f.control.Handle(pattern, handle)
	}
}

// sandbox has the fields of every form in which E2B's API shows one.
type sandbox struct {
	ID           string            `json:"sandboxID"`
	Template     string            `json:"templateID"`
	Client       string            `json:"clientID"`
	EnvdVersion  string            `json:"envdVersion"`
	Domain       string            `json:"domain"`
	State        jobs.SandboxState `json:"state"`
	Started      time.Time         `json:"startedAt"`
	Ends         time.Time         `json:"endAt"`
	CPUs         int               `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskMB       int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata"`
	Lifecycle    lifecycle         `json:"lifecycle"`
	Internet     *bool             `json:"allowInternetAccess,omitzero"`
	AccessToken  string            `json:"envdAccessToken,omitempty"`
	TrafficToken string            `json:"trafficAccessToken,omitempty"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func describe(r *http.Request, box *api.Sandbox) sandbox {
	shown := sandbox{
		ID: box.ID, Template: cmp.Or(box.Labels[templateLabel], box.Image, baseTemplate), Client: "mayfly", EnvdVersion: envdVersion,
		Domain: ports.Domain(r), State: box.State, Started: box.Created, Ends: box.Expires,
		CPUs: int(math.Ceil(box.Limits.CPUs)), MemoryMB: box.Limits.MemoryMB, DiskMB: box.Limits.DiskMB,
		Metadata: maps.Clone(box.Labels), Lifecycle: lifecycle{OnTimeout: "kill", AutoResume: true},
	}
	maps.DeleteFunc(shown.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, ownPrefix) })
	if pausesItself(box) {
		shown.Lifecycle.OnTimeout = "pause"
	}
	if box.Labels[offlineLabel] != "" {
		shown.Internet = new(false)
	}
	return shown
}

func (v *visit) describeWithTokens(r *http.Request, box *api.Sandbox) sandbox {
	shown := describe(r, box)
	shown.AccessToken, shown.TrafficToken = v.caller.SandboxToken(box, service.UseSandbox), v.caller.SandboxToken(box, service.UsePorts)
	return shown
}

func pausesItself(box *api.Sandbox) bool { return box.Labels[autoPauseLabel] != "" }

// times is the body of the calls that change when a sandbox stops.
type times struct {
	Seconds *uint32 `json:"timeout"`
	Memory  *bool   `json:"memory"`
	Count   int     `json:"count"`
}

func (t times) timeout() time.Duration {
	if t.Seconds == nil {
		return defaultTimeout
	}
	return max(time.Duration(*t.Seconds)*time.Second, time.Second)
}

// longest returns about as long as the policy lets a sandbox last from now.
func longest(box *api.Sandbox) time.Duration {
	return max(time.Until(box.LatestEnd)-10*time.Second, time.Until(box.LatestEnd)/2) // the update takes time too
}

// schedule makes a sandbox end after timeout, or if it pauses itself, pause once it is idle for so long.
func (v *visit) schedule(ctx context.Context, box *api.Sandbox, timeout time.Duration) (*api.Sandbox, error) {
	update := api.SandboxUpdate{LifetimeMS: timeout.Milliseconds(), IdleMS: neverIdle.Milliseconds()}
	if pausesItself(box) {
		update = api.SandboxUpdate{LifetimeMS: longest(box).Milliseconds(), IdleMS: timeout.Milliseconds()}
	}
	return v.service.UpdateSandbox(ctx, v.caller, box.ID, update)
}

// onSandbox returns the handler of a call on a sandbox that is running or paused.
func onSandbox(handle func(*visit, http.ResponseWriter, *http.Request, *api.Sandbox, times) error) handler {
	return func(v *visit, w http.ResponseWriter, r *http.Request) error {
		var body times
		if err := v.decode(r, &body); err != nil {
			return err
		}
		box, err := v.service.Sandbox(r.Context(), v.caller, r.PathValue("id"))
		switch {
		case err != nil:
			return err
		case box.State == jobs.SandboxEnded:
			return errEnded(box)
		case box.State == jobs.SandboxLost: // connecting would go back to an older state in silence
			return problem.New(http.StatusGone, "the sandbox is lost: %s; `mayfly sandbox resume` goes back to its last snapshot", box.Reason)
		case isFalse(body.Memory):
			return errNoMemory
		default:
			return handle(v, w, r, box, body)
		}
	}
}

func errEnded(box *api.Sandbox) error {
	return problem.New(http.StatusNotFound, "the sandbox has ended: %s", box.Reason)
}

func (v *visit) getSandbox(w http.ResponseWriter, r *http.Request, box *api.Sandbox, _ times) error {
	return answer(w, http.StatusOK, v.describeWithTokens(r, box))
}

func (v *visit) killSandbox(w http.ResponseWriter, r *http.Request) error {
	box, err := v.service.Sandbox(r.Context(), v.caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	if box.State == jobs.SandboxEnded {
		return errEnded(box)
	}
	if _, err := v.service.EndSandbox(r.Context(), v.caller, box.ID); err != nil {
		return err
	}
	return answer(w, http.StatusNoContent, nil)
}

func (v *visit) setTimeout(w http.ResponseWriter, r *http.Request, box *api.Sandbox, body times) error {
	if _, err := v.schedule(r.Context(), box, body.timeout()); err != nil {
		return err
	}
	return answer(w, http.StatusNoContent, nil)
}

// pauseSandbox keeps the sandbox for as long as it can, since E2B's timeout does not count while one
// is paused. Should a call wake it without connecting, it pauses again when it is idle.
func (v *visit) pauseSandbox(w http.ResponseWriter, r *http.Request, box *api.Sandbox, _ times) error {
	ctx := context.WithoutCancel(r.Context()) // a sandbox that is paused must not keep its short lifetime
	if _, err := v.service.PauseSandbox(ctx, v.caller, box.ID); err != nil {
		return err
	}
	update := api.SandboxUpdate{LifetimeMS: longest(box).Milliseconds(), IdleMS: min(box.IdleMS, policy.DefaultSandboxIdle.Milliseconds())}
	if _, err := v.service.UpdateSandbox(ctx, v.caller, box.ID, update); err != nil {
		return err
	}
	if box.State == jobs.SandboxPaused {
		return problem.New(http.StatusConflict, "the sandbox is already paused")
	}
	return answer(w, http.StatusNoContent, nil)
}

func (v *visit) resumeSandbox(w http.ResponseWriter, r *http.Request, box *api.Sandbox, body times) error {
	if box.State == jobs.SandboxRunning {
		return problem.New(http.StatusConflict, "the sandbox is already running")
	}
	return v.connectSandbox(w, r, box, body)
}

// connectSandbox never shortens the time of a sandbox that is running.
func (v *visit) connectSandbox(w http.ResponseWriter, r *http.Request, box *api.Sandbox, body times) (err error) {
	status, timeout := http.StatusOK, min(body.timeout(), longest(box))
	if box.State == jobs.SandboxPaused {
		status = http.StatusCreated
		box, err = v.service.ResumeSandbox(r.Context(), v.caller, box.ID)
	}
	if err == nil && (status == http.StatusCreated || time.Until(box.Expires) < timeout) {
		box, err = v.schedule(r.Context(), box, timeout)
	}
	if err != nil {
		return err
	}
	return answer(w, status, v.describeWithTokens(r, box))
}

func (v *visit) forkSandbox(w http.ResponseWriter, r *http.Request, box *api.Sandbox, body times) error {
	copies, err := v.service.ForkSandbox(r.Context(), v.caller, box.ID, api.SandboxFork{Count: body.Count})
	if err != nil {
		return err
	}
	var forks []map[string]any
	for _, fork := range copies.Sandboxes {
		if scheduled, err := v.schedule(r.Context(), &fork, min(body.timeout(), longest(&fork))); err != nil {
			refusal := v.explain(r.Context(), err)
			forks = append(forks, map[string]any{"error": map[string]any{"code": refusal.Status, "message": refusal.Detail}})
		} else {
			forks = append(forks, map[string]any{"sandbox": v.describeWithTokens(r, scheduled)})
		}
	}
	return answer(w, http.StatusCreated, forks)
}

// listing returns the handler of a list, which has these states unless it names others.
func listing(states ...jobs.SandboxState) handler {
	return func(v *visit, w http.ResponseWriter, r *http.Request) error {
		query, err := parseListQuery(r.URL.Query(), states)
		if err != nil {
			return err
		}
		list, err := v.service.Sandboxes(r.Context(), v.caller, query.filter, query.page)
		if err != nil {
			return err
		}
		var shown []sandbox
		for _, box := range list.Sandboxes {
			if box.Created.Before(query.after) {
				list.Next = ""
				break
			}
			shown = append(shown, describe(r, &box))
		}
		if list.Next != "" {
			w.Header().Set("X-Next-Token", list.Next)
		}
		return answer(w, http.StatusOK, shown)
	}
}

type listQuery struct {
	filter service.SandboxFilter
	page   service.Page
	after  time.Time
}

func parseListQuery(values url.Values, states []jobs.SandboxState) (q listQuery, err error) {
	if cmp.Or(values.Get("order"), "desc") != "desc" {
		return q, errUnsupported("listing the oldest sandboxes first")
	}
	q.page.Cursor = values.Get("nextToken")
	if q.page.Limit, err = strconv.ParseUint(cmp.Or(values.Get("limit"), "0"), 10, 31); err != nil {
		return q, jobs.Invalid("limit", "must be a whole number")
	}
	if after := values.Get("startedAfter"); after != "" && q.after.UnmarshalText([]byte(after)) != nil {
		return q, jobs.Invalid("startedAfter", "must be a time such as 2030-01-02T03:04:05Z")
	}
	for state := range strings.FieldsFuncSeq(strings.Join(values["state"], ","), func(r rune) bool { return r == ',' }) {
		if !slices.Contains(states, jobs.SandboxState(state)) {
			return q, jobs.Invalid("state", "must be one of %v", states)
		}
		q.filter.States = append(q.filter.States, jobs.SandboxState(state))
	}
	if q.filter.States == nil {
		q.filter.States = states
	}
	if template := values.Get("template"); template != "" {
		q.filter.Labels = []string{templateLabel + "=" + template}
	}
	metadata, err := url.ParseQuery(values.Get("metadata"))
	for key := range metadata {
		label, escapeErr := url.PathUnescape(key + "=" + metadata.Get(key)) // the SDKs escape each twice
		q.filter.Labels, err = append(q.filter.Labels, label), cmp.Or(err, escapeErr)
	}
	if err != nil {
		return q, jobs.Invalid("metadata", "must be a query such as user=abc&app=prod")
	}
	return q, nil
}
