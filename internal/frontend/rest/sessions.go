package rest

import (
	"bytes"
	"io/fs"
	"net/http"
	"strconv"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/export"
)

func (s *server) listSessions(c *call) (*api.SessionList, error) {
	page, err := c.page()
	if err != nil {
		return nil, err
	}
	return s.service.ListSessions(c.Context(), c.caller, page)
}

func (s *server) getSessionAudit(c *call) (*api.Trail, error) {
	return s.service.SessionAudit(c.Context(), c.caller, c.id(), c.query("cursor"))
}

func (s *server) exportSession(c *call) (http.Handler, error) {
	session, err := s.service.OpenExport(c.Context(), c.caller, c.id())
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		startStream(w, export.MediaType)
		c.spool.SendExport(r.Context(), w, session)
	}), nil
}

func (s *server) putFixtures(c *call) (*api.AttachedFixtures, error) {
	if err := s.service.MayUseFixtures(c.caller, c.id()); err != nil {
		return nil, err
	}
	body, err := c.readJSONUpTo(policy.MaxFixturesBytes)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return nil, jobs.Invalid("body", "is empty: send a JSON object with mocks, files or env")
	}
	var given policy.Fixtures
	if err := jobs.Unmarshal(body, &given); err != nil {
		return nil, err
	}
	return s.service.PutFixtures(c.Context(), c.caller, c.id(), &given, int64(len(body)))
}

func (s *server) getWorkspace(c *call) (*api.Workspace, error) {
	return s.service.Workspace(c.Context(), c.caller, c.id(), c.query("snapshot"))
}

func (s *server) forkWorkspace(c *call) (*api.Workspace, error) {
	var from api.Fork
	if _, err := c.decodeJSON(&from); err != nil {
		return nil, err
	}
	return s.service.ForkWorkspace(c.Context(), c.caller, c.id(), from)
}

func (s *server) getArchive(c *call) (http.Handler, error) {
	archive, err := s.service.Archive(c.Context(), c.caller, c.id(), c.query("snapshot"), c.query("since"))
	if err != nil {
		return nil, err
	}
	return attach(c.spool.Archive(archive))
}

func (s *server) getFile(c *call) (http.Handler, error) {
	file, err := s.service.File(c.Context(), c.caller, c.id(), c.query("snapshot"), c.PathValue("path"))
	if err != nil {
		return nil, err
	}
	return attach(c.spool.WorkspaceFile(c.Context(), file))
}

func (s *server) putFile(c *call) (*api.Workspace, error) {
	mode, err := c.mode()
	if err != nil {
		return nil, err
	}
	upload := service.Upload{Path: c.PathValue("path"), Mode: mode, Policy: c.query("policy"), Replaces: c.query("replaces"), Body: c}
	return s.service.PutFile(c.Context(), c.caller, c.id(), upload)
}

func (s *server) deleteFile(c *call) (*api.Workspace, error) {
	return s.service.DeleteFile(c.Context(), c.caller, c.id(), c.PathValue("path"))
}

// rawBody stands for a request's body that is not JSON.
type rawBody []byte

// mode returns the permissions that the query asks for, or zero.
func (c *call) mode() (fs.FileMode, error) {
	text := c.query("mode")
	mode, err := strconv.ParseUint(text, 8, 9)
	if text != "" && (err != nil || mode == 0) {
		return 0, jobs.Invalid("mode", "must be permissions in octal, from 0001 to 0777")
	}
	return fs.FileMode(mode), nil
}
