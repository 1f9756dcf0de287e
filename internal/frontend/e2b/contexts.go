package e2b

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// contextFolder has a file for each context that a caller made. Being in the sandbox, they are
	// paused and forked with it, and the dispatcher keeps nothing.
	contextFolder = "/tmp/.e2b-contexts"
	maxContexts   = 64
)

// codeContext is an interpreter. Each language has a usual one, whose id is the language's name.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

// exits has the languages that keep their variables, each with a cell that ends its interpreter.
var exits = map[string]string{"python": "import os; os._exit(0)", "javascript": "process.exit(0)"}

var contextID = regexp.MustCompile(`^[a-z2-7]{26}$`)

func languageOf(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	if name == "js" {
		return "javascript"
	}
	return cmp.Or(name, "python")
}

func errLanguage(name string) error {
	return errUnsupported("a context in " + strconv.Quote(name[:min(len(name), 32)]) + ", only in python and javascript")
}

func (v *visit) usualContext(language string) codeContext {
	return codeContext{ID: language, Language: language, Cwd: v.resolve("~")}
}

func (v *visit) findContext(ctx context.Context, id string) (found codeContext, _ error) {
	if exits[id] != "" {
		return v.usualContext(id), nil
	}
	missing := problem.New(http.StatusNotFound, "Context %.64s not found", id)
	if !contextID.MatchString(id) {
		return found, missing
	}
	file, _, err := v.service.OpenSandboxFile(ctx, v.caller, v.at(path.Join(contextFolder, id)))
	if service.IsKind(err, service.NotFound) {
		return found, missing
	} else if err != nil {
		return found, err
	}
	defer file.Close()
	stored, err := io.ReadAll(io.LimitReader(file, service.FreeBytes))
	if err != nil {
		return found, err
	}
	if json.Unmarshal(stored, &found) != nil || found.ID != id || exits[found.Language] == "" {
		return found, missing
	}
	return found, nil
}

func (v *visit) createContext(w http.ResponseWriter, r *http.Request) error {
	var made codeContext
	if err := v.decode(r, &made); err != nil {
		return err
	}
	made = codeContext{ID: jobs.NewID(), Language: languageOf(made.Language), Cwd: v.resolve(made.Cwd)}
	if exits[made.Language] == "" {
		return errLanguage(made.Language)
	}
	ids, err := v.contextIDs(r.Context())
	if err != nil {
		return err
	}
	if len(ids) == maxContexts {
		return problem.New(http.StatusTooManyRequests, "the sandbox has %d contexts: remove one first", maxContexts)
	}
	stored, err := json.Marshal(made)
	if err != nil {
		return err
	}
	at := v.at(path.Join(contextFolder, made.ID))
	if _, err := v.service.PutSandboxFile(r.Context(), v.caller, at, 0, v.receive(bytes.NewReader(stored))); err != nil {
		return err
	}
	return answer(w, http.StatusOK, made)
}

func (v *visit) contextIDs(ctx context.Context) (ids []string, _ error) {
	entries, err := v.service.SandboxEntries(ctx, v.caller, v.at(contextFolder), 1)
	if err != nil && !service.IsKind(err, service.NotFound) {
		return nil, err
	}
	for _, entry := range entries[:min(len(entries), maxContexts)] {
		ids = append(ids, path.Base(entry.Path))
	}
	return ids, nil
}

func (v *visit) listContexts(w http.ResponseWriter, r *http.Request) error {
	ids, err := v.contextIDs(r.Context())
	if err != nil {
		return err
	}
	var list []codeContext
	for _, id := range append([]string{"python", "javascript"}, ids...) {
		if found, err := v.findContext(r.Context(), id); err == nil {
			list = append(list, found)
		} else if v.explain(r.Context(), err).Status != http.StatusNotFound {
			return err
		}
	}
	return answer(w, http.StatusOK, list)
}

// endInterpreter drops a context's variables. Its next cell starts another.
func (v *visit) endInterpreter(ctx context.Context, id string) error {
	found, err := v.findContext(ctx, id)
	if err != nil {
		return err
	}
	job := v.newCell(ctx, found, exits[found.Language], nil)
	job.Cwd = "/" // its own may be gone
	result, err := v.service.Submit(ctx, v.caller, job, api.MaxWaitSeconds*time.Second)
	if err != nil {
		return err
	}
	if !result.Status.Final() {
		v.withdraw(ctx, job.ID)
		return problem.New(http.StatusConflict, "the context is busy with another cell")
	}
	return v.refusalOf(ctx, result)
}

func (v *visit) restartContext(w http.ResponseWriter, r *http.Request) error {
	if err := v.endInterpreter(r.Context(), r.PathValue("id")); err != nil {
		return err
	}
	return answer(w, http.StatusOK, nil)
}

func (v *visit) removeContext(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	if err := v.endInterpreter(r.Context(), id); err != nil {
		return err
	}
	if exits[id] == "" {
		if err := v.service.RemoveSandboxFile(r.Context(), v.caller, v.at(path.Join(contextFolder, id))); err != nil {
			return err
		}
	}
	return answer(w, http.StatusOK, nil)
}
