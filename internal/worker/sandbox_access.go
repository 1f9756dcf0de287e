package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// maxTenantStreams bounds one tenant's transfers, watches and connections on a worker.
	maxTenantStreams = 512
	// One caller's connections to one port are noted in the trail once in each notePortEvery.
	notePortEvery = time.Minute
	maxNotedPorts = 4096
)

// sandboxAccess lets dispatchers reach the files, ports and running jobs of a worker's sandboxes.
type sandboxAccess struct {
	host       *sandboxHost
	notedPorts *lru.Cache[sandboxes.Access, time.Time]
	steps      sync.Map // of *stepControls, by joblog.Key
	watches    sync.Map // of *fileWatch, by watchKey
	watching   sync.WaitGroup

	mu      sync.Mutex
	streams map[string]int // by tenant
}

func newSandboxAccess(host *sandboxHost) *sandboxAccess {
	noted, _ := lru.New[sandboxes.Access, time.Time](maxNotedPorts) // its one error is for a size below 1
	return &sandboxAccess{host: host, notedPorts: noted, streams: map[string]int{}}
}

// visit is one stream into a sandbox.
type visit struct {
	sandboxes.Access
	box    *liveSandbox
	files  executor.LiveFiles
	caller io.ReadWriteCloser
}

// serve adds the handlers to mux.
func (a *sandboxAccess) serve(mux *relay.Mux) {
	for verb, handle := range map[string]func(context.Context, *visit) error{
		sandboxes.ListVerb: listFiles, sandboxes.ReadVerb: readFile, sandboxes.WriteVerb: writeFile,
		sandboxes.MkdirVerb: makeFolder, sandboxes.RenameVerb: renameFile, sandboxes.RemoveVerb: removeFile,
		sandboxes.WatchVerb: a.watch, sandboxes.ChangesVerb: a.changes, sandboxes.UnwatchVerb: a.unwatch, sandboxes.DialVerb: a.dial,
	} {
		a.serveVisit(mux, verb, handle)
	}
	a.serveControls(mux)
}

func (a *sandboxAccess) serveVisit(mux *relay.Mux, verb string, handle func(context.Context, *visit) error) {
	relay.HandleStream(mux, verb, func(ctx context.Context, in sandboxes.Access, caller io.ReadWriteCloser) error {
		release, err := a.admit(in.Key.Tenant)
		if err != nil {
			return err
		}
		defer release()
		box, done, err := a.host.use(ctx, in.Key)
		if err != nil {
			return err
		}
		defer done()
		v := &visit{Access: in, box: box, files: box.live.Files(in.User), caller: caller}
		if in.Unchecked {
			v.files = v.files.Unchecked()
		}
		err = refusal(handle(ctx, v))
		if err != nil && relay.KindOf(err) == "" && ctx.Err() == nil && box.life.Err() == nil {
			a.host.cfg.Logger.WarnContext(ctx, "cannot reach into a sandbox", "tenant", in.Key.Tenant, "sandbox", in.Key.ID, "verb", verb, "error", err)
		}
		return err
	})
}

// admit counts a stream against its tenant, so that no tenant can take all of the relay's.
func (a *sandboxAccess) admit(tenant string) (release func(), _ error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.streams[tenant] == maxTenantStreams {
		return nil, refuse(sandboxes.TooMany, "the tenant has %d transfers, watches and connections open on this worker", maxTenantStreams)
	}
	a.streams[tenant]++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.streams[tenant]--
	}, nil
}

func refuse(kind relay.Kind, format string, args ...any) error {
	return &relay.Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// refusal gives a kind to each error of the executor's that is the caller's doing.
func refusal(err error) error {
	path, aboutPath := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, executor.ErrUnknownUser):
		return refuse(sandboxes.NoSuchUser, "%v", executor.ErrUnknownUser)
	case errors.Is(err, executor.ErrBusy):
		return refuse(sandboxes.TooMany, "the sandbox has too many transfers, watches and connections open")
	case errors.Is(err, executor.ErrStepEnded), errors.Is(err, executor.ErrInputClosed), errors.Is(err, executor.ErrNoTerminal):
		return refuse(sandboxes.WrongState, "%v", err)
	case isNotHere(err):
		return errNotHere
	case !aboutPath:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return refuse(sandboxes.NoSuchFile, "%v", path.Err)
	case errors.Is(err, fs.ErrExist):
		return refuse(sandboxes.FileExists, "%v", path.Err)
	case errors.Is(err, fs.ErrPermission):
		return refuse(sandboxes.Denied, "%v", path.Err)
	case errors.Is(err, syscall.ENOSPC):
		return refuse(sandboxes.DiskFull, "%v", path.Err)
	case errors.Is(err, syscall.E2BIG):
		return refuse(sandboxes.BadPath, "has too many entries to list at once")
	default:
		return refuse(sandboxes.BadPath, "%v", path.Err)
	}
}

// note adds to the trail what is about to be tried, so that nothing happens that the trail lacks.
func (v *visit) note(ctx context.Context, op jobs.FileOp) error {
	about := &audit.SandboxEvent{File: &jobs.FileChange{Path: v.Path, Op: op}}
	event := audit.Event{Type: audit.Accessed, Actor: v.Actor, Sandbox: about}
	if v.To != "" {
		event.Reason = "to " + v.To
	}
	return v.box.note(ctx, event)
}

func (v *visit) answer(value any, err error) error {
	if err != nil {
		return err
	}
	return relay.Send(v.caller, value)
}

func listFiles(ctx context.Context, v *visit) error {
	if v.Depth > 0 {
		return v.answer(v.files.List(ctx, v.Path, v.Depth))
	}
	entry, err := v.files.Stat(ctx, v.Path)
	return v.answer([]jobs.Entry{entry}, err)
}

func readFile(ctx context.Context, v *visit) error {
	content, entry, err := v.files.Open(ctx, v.Path)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := v.answer(entry, v.note(ctx, jobs.FileRead)); err != nil {
		return err
	}
	_, err = io.Copy(v.caller, content)
	return err
}

func writeFile(ctx context.Context, v *visit) error {
	if err := v.answer(nil, v.note(ctx, jobs.FileWritten)); err != nil {
		return err
	}
	return v.answer(v.files.Create(ctx, v.Path, v.Mode, v.caller))
}

func makeFolder(ctx context.Context, v *visit) error {
	if err := v.note(ctx, jobs.FileCreated); err != nil {
		return err
	}
	return v.answer(v.files.Mkdir(ctx, v.Path))
}

func renameFile(ctx context.Context, v *visit) error {
	if err := v.note(ctx, jobs.FileRenamed); err != nil {
		return err
	}
	return v.answer(v.files.Rename(ctx, v.Path, v.To))
}

func removeFile(ctx context.Context, v *visit) error {
	if err := v.note(ctx, jobs.FileRemoved); err != nil {
		return err
	}
	return v.answer(nil, v.files.Remove(ctx, v.Path))
}

// dial carries a connection until the sandbox's side has sent all that it will.
func (a *sandboxAccess) dial(ctx context.Context, v *visit) error {
	if noted, _ := a.notedPorts.Get(v.Access); time.Since(noted) > notePortEvery {
		if err := v.box.note(ctx, audit.Event{Type: audit.Accessed, Actor: v.Actor, Sandbox: &audit.SandboxEvent{Port: v.Port}}); err != nil {
			return err
		}
		a.notedPorts.Add(v.Access, time.Now())
	}
	conn, err := v.box.live.Dial(ctx, v.Port)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return refuse(sandboxes.WrongState, "nothing in the sandbox listens on port %d", v.Port)
	} else if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer v.caller.Close()
	defer conn.Close()
	if err := v.answer(nil, nil); err != nil {
		return err
	}
	sending.Go(func() {
		_, _ = io.Copy(conn, v.caller) // the other direction reports a failure
		if half, ok := conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	})
	_, err = io.Copy(v.caller, conn)
	return err
}
