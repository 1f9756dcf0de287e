package console

import (
	"net/http"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	rowsPerPage = 50
	heldPerPage = 10
	// previewBytes is how much of a held job's code its list shows.
	previewBytes = 2 << 10
)

// pager links the pages of a list. A link is empty where there is nowhere to go.
type pager struct{ First, Next string }

// page returns the page of a list that the visit's cursor names.
func (v *visit) page(limit uint64) service.Page {
	return service.Page{Cursor: v.URL.Query().Get("cursor"), Limit: limit}
}

func (v *visit) pager(next string) (p pager) {
	query := v.URL.Query()
	if query.Has("cursor") {
		query.Del("cursor")
		p.First = v.URL.EscapedPath() + "?" + query.Encode()
	}
	if next != "" {
		query.Set("cursor", next)
		p.Next = v.URL.EscapedPath() + "?" + query.Encode()
	}
	return p
}

type jobsPage struct {
	Filter filterForm
	Usage  *api.UsageReport // of all the matches
	Jobs   []api.JobSummary
	Pager  pager
	Short  bool // the search stopped before the page was full
}

func (v *visit) jobs() error {
	p := new(jobsPage)
	err := v.readJobs(p)
	return v.renderFiltered(&p.Filter, err, "jobs", "Jobs", p)
}

func (v *visit) readJobs(p *jobsPage) (err error) {
	p.Filter, err = v.filterForm()
	if err != nil {
		return err
	}
	list, err := v.Service.ListJobs(v.Context(), v.caller, p.Filter.JobFilter, v.page(rowsPerPage))
	if err != nil {
		return err
	}
	p.Jobs, p.Pager, p.Short = list.Jobs, v.pager(list.Next), list.Next != "" && len(list.Jobs) < rowsPerPage
	p.Usage, err = v.Service.Usage(v.Context(), v.caller, p.Filter.JobFilter, "")
	return err
}

type heldPage struct {
	Jobs  []heldJob
	Pager pager
}

type heldJob struct {
	api.JobSummary
	Code   excerpt
	Inputs string // what else it has that an approver should see
	// Whole says that the list shows all that would run. Only then does it offer to approve.
	Whole bool
}

func (v *visit) held() error {
	list, err := v.Service.ListJobs(v.Context(), v.caller, service.JobFilter{Status: jobs.Held}, v.page(heldPerPage))
	if err != nil {
		return err
	}
	p := heldPage{Pager: v.pager(list.Next)}
	for _, summary := range list.Jobs {
		err := v.withReadSlot(func() error {
			job, _, err := v.program(summary.ID)
			if err == nil {
				code, inputs := excerptOf(job.Code, previewBytes), kindsOfInput(job)
				p.Jobs = append(p.Jobs, heldJob{summary, code, inputs, code.Omitted == 0 && inputs == ""})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return v.render(http.StatusOK, "held", "Held jobs", p)
}

type sessionsPage struct {
	*api.SessionList
	Pager pager
}

func (v *visit) sessions() error {
	list, err := v.Service.ListSessions(v.Context(), v.caller, v.page(rowsPerPage))
	if err != nil {
		return err
	}
	return v.render(http.StatusOK, "sessions", "Sessions", sessionsPage{list, v.pager(list.Next)})
}
