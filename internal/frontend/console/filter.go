package console

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// localTime is how a form writes a time, which is in UTC. It leaves out seconds that are zero.
const localTime = "2006-01-02T15:04:05"

// filterForm is a filter of jobs as it was typed.
type filterForm struct {
	service.JobFilter
	SinceText, UntilText string

	Action    string // the page that it filters
	OfOne     bool   // that page is a session's, so the form has no field for one
	Narrows   bool   // something was typed
	Complaint string
}

// filterForm reads the visit's query. The form is whole even with an error, so that it can be corrected.
func (v *visit) filterForm() (filterForm, error) {
	query := v.URL.Query()
	f := filterForm{Action: v.URL.EscapedPath(), SinceText: query.Get("since"), UntilText: query.Get("until")}
	f.Session, f.Status, f.Denied = query.Get("session"), jobs.Status(query.Get("status")), query.Get("denied") != ""
	for _, label := range query["label"] {
		if label != "" && len(f.Labels) <= jobs.MaxLabels {
			f.Labels = append(f.Labels, label)
		}
	}
	f.Narrows = f.Denied || len(f.Labels) > 0 || cmp.Or(f.Session, string(f.Status), f.SinceText, f.UntilText) != ""
	var sinceErr, untilErr error
	f.Since, sinceErr = parseTime(query, "since")
	f.Until, untilErr = parseTime(query, "until")
	return f, errors.Join(sinceErr, untilErr)
}

func parseTime(query url.Values, name string) (time.Time, error) {
	if query.Get(name) == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{localTime, "2006-01-02T15:04", time.RFC3339} {
		if t, err := time.Parse(layout, query.Get(name)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, jobs.Invalid(name, "must be a time such as 2026-01-05T10:00:00, in UTC")
}

// renderFiltered renders a page whose data has form. If err is the form's fault, the page says so.
func (v *visit) renderFiltered(form *filterForm, err error, name, title string, data any) error {
	status := http.StatusOK
	if service.IsKind(err, service.Invalid) {
		status, form.Complaint = http.StatusUnprocessableEntity, v.Service.Explain(v.Context(), v.Pattern, err).Message
	} else if err != nil {
		return err
	}
	return v.render(status, name, title, data)
}
