package rest

import (
	"net/http"
	"net/url"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxSandboxBytes bounds a request about a live sandbox, of which the variables are most.
const maxSandboxBytes = 1 << 20

func (s *server) sandboxRoutes(cursor, limit parameter) []route {
	return []route{
		on("POST /v1/sandboxes", "createSandbox", "Create a live sandbox", s.createSandbox).withBody(api.NewSandbox{}),
		on("GET /v1/sandboxes", "listSandboxes", "List live sandboxes", s.listSandboxes, cursor, limit,
			parameter{"session", "Only this session's."}, parameter{"state", "Only those in this state. May be repeated."},
			parameter{"label", "Only those with this label, as name=value. May be repeated."}),
		on("GET /v1/sandboxes/{id}", "getSandbox", "Get a live sandbox", byID(s.service.Sandbox)),
		on("PATCH /v1/sandboxes/{id}", "updateSandbox", "Change a sandbox's lifetime or idle time", s.updateSandbox).withBody(api.SandboxUpdate{}),
		on("DELETE /v1/sandboxes/{id}", "endSandbox", "End a sandbox and its jobs", byID(s.service.EndSandbox)),
		on("POST /v1/sandboxes/{id}/pause", "pauseSandbox", "Store a sandbox's memory and files, and free its node", byID(s.service.PauseSandbox)),
		on("POST /v1/sandboxes/{id}/resume", "resumeSandbox", "Bring back a paused sandbox, or a lost one's last snapshot", byID(s.service.ResumeSandbox)),
		on("POST /v1/sandboxes/{id}/fork", "forkSandbox", "Make copies of a sandbox, with its processes", s.forkSandbox).withBody(api.SandboxFork{}),
		on("GET /v1/sandboxes/{id}/audit", "getSandboxAudit", "Get a sandbox's own audit trail", s.getSandboxAudit, cursor),
		on("GET /v1/sandboxes/{id}/archive", "getSandboxArchive", "Download the files of a sandbox's last snapshot as a tar archive", s.getSandboxArchive),
	}
}

// decodeOptional decodes a body that may be left out.
func (c *call) decodeOptional(document any) error {
	if c.ContentLength == 0 {
		return nil
	}
	body, err := c.readJSONUpTo(maxSandboxBytes)
	if err != nil || len(body) == 0 {
		return err
	}
	return jobs.Unmarshal(body, document)
}

func (s *server) createSandbox(c *call) (*api.Sandbox, error) {
	var asked api.NewSandbox
	if err := c.decodeOptional(&asked); err != nil {
		return nil, err
	}
	box, err := s.service.CreateSandbox(c.traced(), c.caller, asked)
	if err == nil {
		c.status = http.StatusCreated
		c.writer.Header().Set("Location", "/v1/sandboxes/"+url.PathEscape(box.ID))
	}
	return box, err
}

func (s *server) listSandboxes(c *call) (*api.SandboxList, error) {
	page, err := c.page()
	if err != nil {
		return nil, err
	}
	query := c.URL.Query()
	filter := service.SandboxFilter{Session: query.Get("session"), Labels: query["label"]}
	for _, state := range query["state"] {
		filter.States = append(filter.States, jobs.SandboxState(state))
	}
	return s.service.Sandboxes(c.Context(), c.caller, filter, page)
}

func (s *server) updateSandbox(c *call) (*api.Sandbox, error) {
	var update api.SandboxUpdate
	if err := c.decodeOptional(&update); err != nil {
		return nil, err
	}
	return s.service.UpdateSandbox(c.Context(), c.caller, c.id(), update)
}

func (s *server) forkSandbox(c *call) (*api.SandboxList, error) {
	var asked api.SandboxFork
	if err := c.decodeOptional(&asked); err != nil {
		return nil, err
	}
	return s.service.ForkSandbox(c.traced(), c.caller, c.id(), asked)
}

func (s *server) getSandboxAudit(c *call) (*api.Trail, error) {
	return s.service.SandboxAudit(c.Context(), c.caller, c.id(), c.query("cursor"))
}

func (s *server) getSandboxArchive(c *call) (http.Handler, error) {
	archive, err := s.service.SandboxArchive(c.Context(), c.caller, c.id())
	if err != nil {
		return nil, err
	}
	return attach(c.spool.Document("sandbox.tar", "application/x-tar", archive.Size, archive.Write))
}
