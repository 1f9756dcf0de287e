package console

import (
	"net/http"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

var errNoPage = problem.New(http.StatusNotFound, "the console has no such page")

// visit is one request to the console being answered.
type visit struct {
	*console
	*http.Request
	writer   http.ResponseWriter
	share    *service.Share
	spool    *spool.Spool
	caller   service.Caller
	identity *api.Caller        // nil unless they are signed in
	plants   map[string]*plants // by the digest of the fixtures
}

// serve turns a handler's error into a page. The handler must not have written one.
func (c *console) serve(handle func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{console: c, Request: r, writer: w, share: c.Bodies.NewShare(), plants: map[string]*plants{}}
		v.spool = c.Spools.NewSpool(v.share)
		defer v.spool.Reset()
		defer v.share.Drop()
		err := handle(v)
		if err == nil || r.Context().Err() != nil {
			return
		}
		refused := problem.Explain(r.Context(), c.Service, r.Pattern, err)
		if refused.Status == http.StatusUnauthorized {
			err = v.askToSignIn(v.wanted(), "")
		} else {
			err = v.render(refused.Status, "problem", refused.Title, refused.Problem)
		}
		if err != nil {
			http.Error(w, refused.Title, refused.Status)
		}
	})
}

// id returns the job, the session or the sandbox that the path names.
func (v *visit) id() string { return v.PathValue("id") }

func (v *visit) redirect(to string) error {
	http.Redirect(v.writer, v.Request, to, http.StatusSeeOther)
	return nil
}

// parseForm fills in PostForm.
func (v *visit) parseForm() error {
	if v.ParseForm() != nil {
		return problem.New(http.StatusBadRequest, "the form is malformed, or larger than %d bytes", maxFormBytes)
	}
	return nil
}
