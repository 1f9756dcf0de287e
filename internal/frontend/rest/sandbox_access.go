package rest

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/ports"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// done is the answer of a call that has nothing to tell.
var done any = struct{}{}

// accessRoutes are those that reach into a live sandbox.
func (s *server) accessRoutes() []route {
	user := parameter{"user", "Whose rights apply: root, or another user of the image; user when left out."}
	return []route{
		on("GET /v1/sandboxes/{id}/files/{path...}", "getSandboxFile", "Download a sandbox's file", s.getSandboxFile, user),
		on("PUT /v1/sandboxes/{id}/files/{path...}", "putSandboxFile", "Upload a file to a sandbox", s.putSandboxFile, user,
			parameter{"mode", "Permissions in octal. When left out, those of the file that it replaces, or 0644."}).withBody(rawBody{}),
		on("DELETE /v1/sandboxes/{id}/files/{path...}", "deleteSandboxFile", "Remove a sandbox's file, link or folder", s.deleteSandboxFile, user),
		on("GET /v1/sandboxes/{id}/entries/{path...}", "listSandboxEntries", "List a sandbox's files", s.listSandboxEntries, user,
			parameter{"depth", "How many folders deep, up to 64; 1 when left out. 0 is the entry at the path itself."}),
		on("PUT /v1/sandboxes/{id}/entries/{path...}", "putSandboxEntry", "Make a folder in a sandbox, or move a file", s.putSandboxEntry, user).
			withBody(api.NewEntry{}),
		on("POST /v1/sandboxes/{id}/watches", "watchSandbox", "Watch a sandbox's folder", s.watchSandbox, user).withBody(api.NewWatch{}),
		on("GET /v1/sandboxes/{id}/watches/{watch}", "getSandboxChanges", "Take the changes that a watch has seen", s.getSandboxChanges,
			parameter{"wait", "How long to wait for a change, such as 30s. At most 300s."}),
		on("DELETE /v1/sandboxes/{id}/watches/{watch}", "endSandboxWatch", "End a watch", s.endSandboxWatch),
		on("GET /v1/sandboxes/{id}/ports", "getSandboxPorts", "Get the token and the domain for a sandbox's ports", s.getSandboxPorts),
		on("POST /v1/jobs/{id}/input", "sendInput", "Send input to a job in a sandbox", s.sendInput,
			parameter{"close", "true ends the input after this."}).withBody(rawBody{}),
		on("POST /v1/jobs/{id}/signal", "signalJob", "Send a signal to a job in a sandbox", s.signalJob).withBody(api.Signal{}),
		on("POST /v1/jobs/{id}/resize", "resizeJob", "Change the size of a job's terminal", s.resizeJob).withBody(jobs.Terminal{}),
	}
}

// sandboxPath returns the file that the request names.
func (c *call) sandboxPath() service.SandboxPath {
	return service.SandboxPath{Sandbox: c.id(), User: c.query("user"), Path: "/" + c.PathValue("path")}
}

func (s *server) getSandboxFile(c *call) (http.Handler, error) {
	content, entry, err := s.service.OpenSandboxFile(c.Context(), c.caller, c.sandboxPath())
	return streamedAttachment{entry.Path, content}, err
}

func (s *server) putSandboxFile(c *call) (jobs.Entry, error) {
	mode, err := c.mode()
	if err != nil {
		return jobs.Entry{}, err
	}
	return s.service.PutSandboxFile(c.Context(), c.caller, c.sandboxPath(), mode, c.receive(c.pacedBody()))
}

func (s *server) deleteSandboxFile(c *call) (any, error) {
	return done, s.service.RemoveSandboxFile(c.Context(), c.caller, c.sandboxPath())
}

func (s *server) listSandboxEntries(c *call) (*api.Entries, error) {
	depth, err := strconv.Atoi(cmp.Or(c.query("depth"), "1"))
	if err != nil {
		return nil, jobs.Invalid("depth", "must be a whole number")
	}
	entries, err := s.service.SandboxEntries(c.Context(), c.caller, c.sandboxPath(), depth)
	return &api.Entries{Entries: entries}, err
}

func (s *server) putSandboxEntry(c *call) (jobs.Entry, error) {
	var asked api.NewEntry
	_, err := c.decodeJSON(&asked)
	switch at := c.sandboxPath(); {
	case err != nil:
		return jobs.Entry{}, err
	case asked == api.NewEntry{Type: jobs.FolderEntry}:
		return s.service.MakeSandboxFolder(c.Context(), c.caller, at)
	case asked.Type == "" && asked.From != "":
		from := service.SandboxPath{Sandbox: at.Sandbox, User: at.User, Path: asked.From}
		return s.service.RenameSandboxFile(c.Context(), c.caller, from, at.Path)
	default:
		return jobs.Entry{}, jobs.Invalid("body", `must be either {"type": "dir"} or {"from": PATH}`)
	}
}

func (s *server) watchSandbox(c *call) (*api.Watch, error) {
	var asked api.NewWatch
	if _, err := c.decodeJSON(&asked); err != nil {
		return nil, err
	}
	at := c.sandboxPath()
	at.Path = asked.Path
	return s.service.WatchSandboxFolder(c.Context(), c.caller, at, asked.Recursive)
}

func (s *server) getSandboxChanges(c *call) (*api.FileChanges, error) {
	wait, err := c.wait()
	if err != nil {
		return nil, err
	}
	return s.service.SandboxChanges(c.Context(), c.caller, c.id(), c.PathValue("watch"), wait)
}

func (s *server) endSandboxWatch(c *call) (any, error) {
	return done, s.service.EndSandboxWatch(c.Context(), c.caller, c.id(), c.PathValue("watch"))
}

func (s *server) getSandboxPorts(c *call) (*api.Ports, error) {
	box, err := s.service.Sandbox(c.Context(), c.caller, c.id())
	if err != nil {
		return nil, err
	}
	return &api.Ports{Token: c.caller.SandboxToken(box, service.UsePorts), Domain: ports.Domain(c.Request)}, nil
}

func (s *server) sendInput(c *call) (any, error) {
	last, err := strconv.ParseBool(cmp.Or(c.query("close"), "false"))
	if err != nil {
		return nil, jobs.Invalid("close", "must be true or false")
	}
	input, err := c.ReadAll(service.MaxInputBytes)
	if err != nil {
		return nil, err
	}
	return done, s.service.SendInput(c.Context(), c.caller, c.id(), input, last)
}

func (s *server) signalJob(c *call) (any, error) {
	var asked api.Signal
	if _, err := c.decodeJSON(&asked); err != nil {
		return nil, err
	}
	return done, s.service.Signal(c.Context(), c.caller, c.id(), asked.Signal)
}

func (s *server) resizeJob(c *call) (any, error) {
	var size jobs.Terminal
	if _, err := c.decodeJSON(&size); err != nil {
		return nil, err
	}
	return done, s.service.Resize(c.Context(), c.caller, c.id(), size)
}
