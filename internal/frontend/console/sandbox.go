package console

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func sandboxURL(id string) string { return Root + "sandboxes/" + url.PathEscape(id) }

type sandboxesPage struct {
	Session   string
	State     jobs.SandboxState
	Sandboxes []api.Sandbox
	Pager     pager
}

func (v *visit) sandboxes() error {
	query := v.URL.Query()
	p := sandboxesPage{Session: query.Get("session"), State: jobs.SandboxState(query.Get("state"))}
	filter := service.SandboxFilter{Session: p.Session}
	if p.State != "" {
		filter.States = []jobs.SandboxState{p.State}
	}
	list, err := v.Service.Sandboxes(v.Context(), v.caller, filter, v.page(rowsPerPage))
	if err != nil {
		return err
	}
	p.Sandboxes, p.Pager = list.Sandboxes, v.pager(list.Next)
	return v.render(http.StatusOK, "sandboxes", "Sandboxes", p)
}

type sandboxPage struct {
	background
	story

	Timeline   []moment
	EventsLeft int
	LaterTrail string // the page with the events that follow
	ForkID     string // makes a form that is sent twice fork once
}

func (v *visit) sandbox() error {
	box, err := v.Service.Sandbox(v.Context(), v.caller, v.id())
	if err != nil {
		return err
	}
	p := sandboxPage{background: background{Sandbox: *box}, ForkID: jobs.NewID()}
	p.story, err = v.story(service.JobFilter{Session: box.Session, Sandbox: box.ID})
	if err != nil {
		return err
	}
	query := v.URL.Query()
	trail, err := v.readBackground(&p.background, query.Get("trail"))
	if err != nil {
		return err
	}
	p.Timeline, p.EventsLeft = timeline(trail.Events)
	if p.More {
		query.Set("trail", trail.Next)
		p.LaterTrail = sandboxURL(box.ID) + "?" + query.Encode()
	}
	return v.render(http.StatusOK, "sandbox", "Sandbox "+box.ID, p)
}

// readBackground reads a page of a sandbox's trail. What was planted is taken from the steps that the visit has read.
func (v *visit) readBackground(b *background, cursor string) (trail *api.Trail, err error) {
	err = v.withReadSlot(func() error {
		trail, err = v.Service.SandboxAudit(v.Context(), v.caller, b.ID, cursor)
		if err != nil {
			return err
		}
		b.plants, b.More = v.allPlants(), trail.Next != ""
		b.readTrail(trail.Events)
		if whole := cursor == "" && !b.More; whole && b.Record && b.State != jobs.SandboxRunning {
			_, b.Incomplete = audit.Activity(trail.Events)
		}
		return nil
	})
	return trail, err
}

// actOnSandbox pauses, resumes, forks or ends a sandbox.
func (v *visit) actOnSandbox() error {
	err := v.parseForm()
	if err != nil {
		return err
	}
	switch v.PathValue("verb") {
	case "pause":
		_, err = v.Service.PauseSandbox(v.Context(), v.caller, v.id())
	case "resume":
		err = v.resume()
	case "end":
		_, err = v.Service.EndSandbox(v.Context(), v.caller, v.id())
	case "fork":
		return v.fork()
	default:
		err = errNoPage
	}
	if err != nil {
		return err
	}
	return v.redirect(sandboxURL(v.id()))
}

// resume refuses a sandbox that was lost since its page was made, where the button would roll it back.
func (v *visit) resume() error {
	box, err := v.Service.Sandbox(v.Context(), v.caller, v.id())
	if err != nil {
		return err
	}
	if box.State == jobs.SandboxLost && !v.PostForm.Has("lost") {
		return problem.New(http.StatusConflict, "the sandbox has been lost meanwhile: %s; its page offers to go back to a snapshot", box.Reason)
	}
	_, err = v.Service.ResumeSandbox(v.Context(), v.caller, v.id())
	return err
}

func (v *visit) fork() error {
	n, err := strconv.Atoi(cmp.Or(v.PostForm.Get("count"), "1"))
	if err != nil || n < 1 {
		return jobs.Invalid("count", "must be a whole number from 1")
	}
	copies, err := v.Service.ForkSandbox(v.Context(), v.caller, v.id(), api.SandboxFork{Count: n, ID: v.PostForm.Get("id")})
	if err != nil {
		return err
	}
	first := copies.Sandboxes[0]
	if n > 1 {
		return v.redirect(Root + "sandboxes?session=" + url.QueryEscape(first.Session))
	}
	return v.redirect(sandboxURL(first.ID))
}
