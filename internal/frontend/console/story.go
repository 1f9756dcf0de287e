package console

import (
	"slices"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	stepsPerPage = 20
	// maxStepBytes is how much a story shows of a step's code, and of each stream.
	maxStepBytes = 8 << 10
	// maxStorySandboxes bounds the sandboxes whose background processes a session's page shows.
	maxStorySandboxes = 10
)

// story is a page of steps, in the order of their submission.
type story struct {
	Steps []step
	Pager pager
	Short bool // the search stopped before the page was full
}

type step struct {
	api.JobSummary
	outputView
	conduct

	Request   *requestView // nil once the retention has taken it
	Wake      bool         // it only starts or resumes its sandbox
	ExitCode  int
	Truncated bool   // the program wrote more than its limit
	Problem   string // why it cannot be shown
}

type sessionPage struct {
	ID     string
	Filter filterForm
	story

	Quota     *api.Session
	Usage     *api.UsageReport
	Sandboxes []background
	MoreBoxes bool
}

// background is a sandbox, and what it did between its steps.
type background struct {
	api.Sandbox
	conduct
	More bool // its trail goes on
}

func (v *visit) session() error {
	if err := jobs.ValidateName("id", v.id()); err != nil {
		return err
	}
	p := &sessionPage{ID: v.id()}
	err := v.readSession(p)
	return v.renderFiltered(&p.Filter, err, "session-story", "Session "+p.ID, p)
}

func (v *visit) readSession(p *sessionPage) (err error) {
	p.Filter, err = v.filterForm()
	p.Filter.Session, p.Filter.OfOne = p.ID, true
	if err != nil {
		return err
	}
	p.story, err = v.story(p.Filter.JobFilter)
	if err != nil {
		return err
	}
	p.Quota, err = v.Service.Session(v.Context(), v.caller, p.ID)
	if err != nil {
		return err
	}
	p.Usage, err = v.Service.Usage(v.Context(), v.caller, service.JobFilter{Session: p.ID}, "")
	if err != nil {
		return err
	}
	list, err := v.Service.Sandboxes(v.Context(), v.caller, service.SandboxFilter{Session: p.ID}, service.Page{Limit: maxStorySandboxes})
	if err != nil {
		return err
	}
	p.MoreBoxes = list.Next != ""
	for _, box := range slices.Backward(list.Sandboxes) {
		seen := background{Sandbox: box}
		if _, err := v.readBackground(&seen, ""); err != nil && !service.IsKind(err, service.NotFound) {
			return err
		}
		p.Sandboxes = append(p.Sandboxes, seen)
	}
	return nil
}

func (v *visit) story(filter service.JobFilter) (story, error) {
	list, err := v.Service.Steps(v.Context(), v.caller, filter, v.page(stepsPerPage))
	if err != nil {
		return story{}, err
	}
	s := story{Steps: make([]step, len(list.Jobs)), Pager: v.pager(list.Next), Short: list.Next != "" && len(list.Jobs) < stepsPerPage}
	for i, summary := range list.Jobs {
		s.Steps[i].JobSummary = summary
		switch err := v.withReadSlot(func() error { return v.readStep(&s.Steps[i]) }); {
		case service.IsKind(err, service.NotFound), service.IsKind(err, service.Internal): // one job must not hide the others
			s.Steps[i].Problem = v.Service.Explain(v.Context(), v.Pattern, err).Message
		case err != nil:
			return story{}, err
		}
	}
	return s, nil
}

func (v *visit) readStep(s *step) error {
	result, err := v.Service.Await(v.Context(), v.caller, s.ID, 0)
	if err != nil {
		return err
	}
	s.Status, s.Reason, s.Passed, s.Usage = result.Status, result.Reason, result.Passed, result.Usage
	s.outputView, s.Truncated = outputOf(result, maxStepBytes), result.StdoutTruncated || result.StderrTruncated
	if result.ExitCode != nil {
		s.ExitCode = *result.ExitCode
	}
	if _, err := v.readConduct(&s.conduct, result); err != nil {
		return err
	}
	job, err := v.Service.Request(v.Context(), v.caller, s.ID)
	if service.IsKind(err, service.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	s.Request, s.Wake = viewOfRequest(job, maxStepBytes), job.Wake
	s.search("its code", job.Code)
	return nil
}

// readConduct returns the trail that it has read. The visit must hold a read slot.
func (v *visit) readConduct(c *conduct, result *jobs.Result) ([]audit.Entry, error) {
	trail, err := v.Service.JobAudit(v.Context(), v.caller, result.ID)
	if err != nil {
		return nil, err
	}
	c.plants, err = v.plantsOf(trail.Events)
	if err == nil {
		c.readJob(trail.Events, result)
	}
	return trail.Events, err
}

func (v *visit) export() error {
	session, err := v.Service.OpenExport(v.Context(), v.caller, v.id())
	if err == nil {
		v.spool.SendExport(v.Context(), v.writer, session)
	}
	return err
}
