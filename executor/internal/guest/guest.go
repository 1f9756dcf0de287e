//go:build linux

// Package guest is the first process of a container, a gVisor kernel or a microVM. It
// confines itself, then writes files and runs programs for the worker at the other end
// of its standard input and output, as package wire describes.
//
// It starts as root and gives that up before it answers. Nothing here returns
// memory or descriptors on the way out: the sandbox ends with the process.
package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/deadline"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/executor/internal/workspace"
)

// setupTimeout is how long the guest waits for its first frame.
const setupTimeout = 2 * time.Minute

type guest struct {
	wire.Setup
	out     *wire.Writer
	kernel  kernel
	files   workspace.Writer
	relay   *relay   // nil unless the sandbox is proxied
	tracing bool     // see stackExtender
	owning  bool     // see ownSealed
	process *process // the latest, or nil

	// These are set if it makes containers.
	container *container
	sockets   int              // see countSockets
	templates map[int]template // by the worker's numbers

	// These wait for the next run.
	forked   *forked // or nil
	launched *child  // or nil
	input    input
}

// Main serves the worker until the pipe closes.
func Main() error {
	// The guest kills every process that it can see.
	if os.Getpid() != 1 {
		return errors.New("this program runs only as PID 1 of a sandbox, where a worker starts it")
	}
	pipeIn, err := sandboxenv.Pollable(unix.Stdin)
	if err != nil {
		return err
	}
	pipeOut, err := sandboxenv.Pollable(unix.Stdout)
	if err != nil {
		return err
	}
	g := &guest{Setup: wire.Setup{IdleTimeout: setupTimeout}, out: wire.NewWriter(pipeOut)}
	frames := wire.NewReader(pipeIn, wire.MaxCommand)
	for {
		timeout := g.IdleTimeout
		if g.process != nil {
			timeout += deadline.Longest(g.process.Timeout)
		}
		if err := pipeIn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
			return err
		}
		frame, err := frames.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read from the worker: %w", err)
		}
		if err := g.handle(frame); err != nil {
			return err
		}
	}
}

func (g *guest) handle(frame wire.Frame) error {
	if (g.kernel == nil) != (frame.Kind == wire.KindSetup) {
		return frame.Unexpected()
	}
	if g.relay != nil && (frame.Kind == wire.KindTrust || frame.Kind.IsSegment()) {
		return g.relay.handle(frame)
	}
	switch frame.Kind {
	case wire.KindSetup:
		return g.setUp(frame)
	case wire.KindFile:
		return g.beginFile(frame)
	case wire.KindData:
		g.files.Add(frame.Payload)
	case wire.KindSync:
		return g.conclude(g.files.Finish())
	case wire.KindGet:
		return g.get(frame)
	case wire.KindClear:
		return g.clear(frame)
	case wire.KindTemplate:
		return g.startTemplate(frame)
	case wire.KindHostCPU:
		return g.hostCPU(frame)
	case wire.KindLaunch:
		return g.launch(frame)
	case wire.KindRun:
		return g.run(frame)
	case wire.KindExec, wire.KindInput, wire.KindSignal:
		return g.duringRun(frame)
	case wire.KindStdin:
		g.input.add(frame.Payload)
	case wire.KindHeartbeat:
		if g.process != nil {
			g.process.stalls.heartbeat()
		}
	case wire.KindKill:
		killAll()
	default:
		return frame.Unexpected()
	}
	return nil
}

func (g *guest) setUp(frame wire.Frame) error {
	if err := frame.Decode(&g.Setup); err != nil {
		return err
	}
	if g.Version != wire.Version {
		return fmt.Errorf("speaks protocol %d and the worker %d; install both from one build", wire.Version, g.Version)
	}
	gVisor := onGVisor()
	var err error
	switch {
	case gVisor:
		g.kernel, err = newGVisor(g.Setup)
		g.tracing = true
	case g.Container != nil:
		err = errors.New("its kernel is not gVisor")
	case g.OwnKernel:
		g.kernel, err = newVirtual(g.Setup)
	default:
		g.kernel, err = newLinux(g.Setup)
	}
	if err != nil {
		return err
	}
	loopback := hasLoopback()
	if g.Proxied && loopback {
		g.relay = newRelay(g.out)
	}
	if err := g.confine(); err != nil {
		return err
	}
	ready := wire.Ready{GVisor: gVisor, BootID: bootID(), NoLoopback: !loopback}
	if gVisor && g.FindDefects {
		if ready.Defects, err = g.kernelDefects(); err != nil {
			return fmt.Errorf("check the kernel: %w", err)
		}
	}
	if ready.MapsNoExec, err = g.checkWorkspace(); err != nil {
		return fmt.Errorf("check the workspace: %w", err)
	}
	if err := g.kernel.markBaseline(); err != nil {
		return err
	}
	return g.out.Send(wire.KindReady, wire.Encode(ready))
}

// confine leaves the guest with the least that it needs, and ready for a job's files.
func (g *guest) confine() error {
	if g.Container != nil {
		g.templates = map[int]template{}
		if err := confineSupervisor(g.Setup); err != nil {
			return err
		}
		err := g.makeContainer()
		g.sockets = countSockets()
		return err
	}
	if g.relay != nil {
		if err := g.relay.listen(""); err != nil {
			return err
		}
	}
	if g.tracing {
		g.Filter = g.TracerFilter
	}
	g.files.Root = g.Workspace
	return confine(g.Setup)
}

// nextRun decodes a run, and returns once the sandbox is fit to start its program.
func (g *guest) nextRun(frame wire.Frame) (run wire.Run, err error) {
	if err := frame.Decode(&run); err != nil {
		return run, err
	}
	g.awaitProcess()
	return run, g.ownSealed(false)
}

// awaitProcess returns once the latest run is over, which the worker may hear of first.
func (g *guest) awaitProcess() {
	if g.process != nil {
		<-g.process.done
		g.process = nil
	}
}

func (g *guest) run(frame wire.Frame) error {
	run, err := g.nextRun(frame)
	if err != nil {
		return err
	}
	if g.process, err = g.start(run); err != nil {
		return fault(g.out, err)
	}
	return nil
}

// duringRun takes a frame that the worker sent before it heard how the run went.
func (g *guest) duringRun(frame wire.Frame) error {
	switch {
	case g.process == nil:
		return nil
	case frame.Kind == wire.KindExec:
		return g.process.exec(frame)
	default:
		return g.process.control(frame)
	}
}

func (g *guest) hostCPU(frame wire.Frame) error {
	var host wire.HostCPU
	if err := frame.Decode(&host); err != nil {
		return err
	}
	if g.process == nil {
		return nil
	}
	switch wall := time.Since(g.process.started); k := g.kernel.(type) {
	case *gVisor:
		k.host.report(wall, host.Total, host.NodeIdle)
	case *virtual:
		k.hostCPU(wall, host.Total)
	}
	return nil
}

func fault(out *wire.Writer, err error) error {
	reason, byJob := sandboxenv.JobsFault(err)
	message := fmt.Sprintf("%.2000s", cmp.Or(reason, err.Error()))
	return out.Send(wire.KindFault, wire.Encode(wire.Fault{Message: message, ByJob: byJob, NoProgram: sandboxenv.CannotExecute(err)}))
}
