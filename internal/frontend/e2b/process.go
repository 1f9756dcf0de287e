package e2b

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/e2b/envd"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// A process is a job, whose id is made of its sandbox and a random number that stands for its pid.
// So any dispatcher finds the one from the other.
const (
	// minPID is above every pid of Linux, so that `kill` in the sandbox hits no other process with one.
	minPID   = 1 << 23
	pidTries = 3

	shell = "/bin/bash"
)

// shellArgs are those with which the SDKs run a command.
var shellArgs = []string{"-l", "-c"}

func (f *Frontend) routeProcesses() {
	const prefix = "/process.Process/"
	streaming(f.inside, prefix+"Start", (*visit).startProcess)
	streaming(f.inside, prefix+"Connect", (*visit).connectProcess)
	unary(f.inside, prefix+"List", (*visit).listProcesses)
	unary(f.inside, prefix+"Update", (*visit).resizeProcess)
	unary(f.inside, prefix+"SendInput", (*visit).sendInput)
	unary(f.inside, prefix+"SendSignal", (*visit).sendSignal)
	unary(f.inside, prefix+"CloseStdin", (*visit).closeStdin)
	f.inside.Handle(prefix+"StreamInput", connect.NewClientStreamHandlerSimple(prefix+"StreamInput", streamInput,
		rpcOptions, connect.WithReadMaxBytes(1<<20)))
	f.inside.Handle("GET /health", handler(health))
}

func health(v *visit, w http.ResponseWriter, _ *http.Request) error {
	if v.box.State != jobs.SandboxRunning {
		return errNotRunning(v.box)
	}
	return answer(w, http.StatusNoContent, nil)
}

func (v *visit) jobPrefix() string {
	return "e2b-" + audit.Digest(fmt.Appendf(nil, "%d %s", v.box.Created.UnixNano(), v.box.ID))[:16] + "-"
}

func (v *visit) jobID(pid uint32) string { return v.jobPrefix() + strconv.FormatUint(uint64(pid), 10) }

var plainWord = regexp.MustCompile(`^[\w./=:,+@%-]+$`)

// script returns a command as a job's code. One for the shell is its own text, so that guardrails
// and the trail have what the user wrote.
func script(command *envd.Command) string {
	args := command.GetArgs()
	if command.GetCmd() == shell && len(args) == len(shellArgs)+1 && slices.Equal(args[:len(shellArgs)], shellArgs) {
		return args[len(shellArgs)]
	}
	words := append([]string{"exec", command.GetCmd()}, args...)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func terminalOf(pty *envd.Terminal) jobs.Terminal {
	return jobs.Terminal{Cols: int(pty.GetSize().GetCols()), Rows: int(pty.GetSize().GetRows())}
}

func (v *visit) startProcess(ctx context.Context, in *envd.StartRequest, send func(*envd.ProcessResponse) error) (err error) {
	command := in.GetProcess()
	if command.GetCmd() == "" {
		return jobs.Invalid("process.cmd", "is empty")
	}
	job := v.newStep(ctx, "bash", script(command), command.GetCwd(), command.GetEnvs())
	job.Interactive = !isFalse(in.Stdin)
	// Its nanoseconds also keep two runs of one command that draw the same pid from being taken for one job.
	job.Deadline = time.Now().Add(job.Limits.Timeout())
	if in.GetPty() != nil {
		job.Terminal = new(terminalOf(in.GetPty()))
	}
	p := &process{send: send, terminal: job.Terminal != nil}
	for range pidTries {
		p.pid = minPID + rand.Uint32N(math.MaxInt32-minPID)
		job.ID = v.jobID(p.pid)
		if _, err = v.service.Submit(ctx, v.caller, job, 0); !service.IsKind(err, service.Conflict) {
			break
		}
	}
	if err != nil {
		return err
	}
	p.awaitProgram = func() { _ = v.service.AwaitProgram(ctx, v.caller, job.ID) } // its feed says why it has none
	err = v.attach(ctx, p)
	if !p.announced { // nobody knows its pid
		v.withdraw(ctx, job.ID)
	}
	return err
}

func (v *visit) connectProcess(ctx context.Context, in *envd.ProcessRequest, send func(*envd.ProcessResponse) error) error {
	p := &process{pid: in.GetProcess().GetPid(), send: send}
	err := v.onProcess(ctx, in.GetProcess(), func(id string) error {
		job, err := v.service.Request(ctx, v.caller, id)
		p.terminal = err == nil && job.Terminal != nil
		return err
	})
	if err != nil {
		return err
	}
	return v.attach(ctx, p)
}

// process is one client's view of a job.
type process struct {
	pid       uint32
	terminal  bool
	announced bool
	send      func(*envd.ProcessResponse) error
	// awaitProgram, if set, holds back the first event, after which a client counts on there being a process.
	awaitProgram func()
}

// attach sends all of a process's events.
func (v *visit) attach(ctx context.Context, p *process) error {
	result, err := v.follow(ctx, v.jobID(p.pid), p.pass)
	if err != nil {
		return err
	}
	if err := v.refusalOf(ctx, result); err != nil {
		return err
	}
	return p.emit(&envd.ProcessEvent{End: exitOf(result)})
}

func (p *process) pass(event service.Event) error {
	data := event.Output.Base64
	if data == nil {
		data = []byte(event.Output.Text)
	}
	switch {
	case event.Progress.Status == jobs.Running && !p.announced && p.awaitProgram != nil:
		p.awaitProgram()
		return p.announce()
	case event.Type == api.EventStatus && event.Progress.Status != jobs.Queued:
		return p.announce()
	case event.Type == api.EventStatus:
		return nil
	case event.Type == service.KeepAlive:
		return p.emit(&envd.ProcessEvent{Keepalive: new(emptypb.Empty)})
	case p.terminal:
		return p.emit(&envd.ProcessEvent{Data: &envd.Output{Pty: data}})
	case event.Type == api.EventStdout:
		return p.emit(&envd.ProcessEvent{Data: &envd.Output{Stdout: data}})
	default:
		return p.emit(&envd.ProcessEvent{Data: &envd.Output{Stderr: data}})
	}
}

// announce sends the event that must be the first.
func (p *process) announce() error {
	if p.announced {
		return nil
	}
	p.announced = true
	return p.send(&envd.ProcessResponse{Event: &envd.ProcessEvent{Start: &envd.Selector{Pid: p.pid}}})
}

func (p *process) emit(event *envd.ProcessEvent) error {
	if err := p.announce(); err != nil {
		return err
	}
	return p.send(&envd.ProcessResponse{Event: event})
}

func exitOf(result *jobs.Result) *envd.Exit {
	exit := &envd.Exit{ExitCode: -1, Status: string(result.Status)}
	if result.ExitCode != nil {
		exit = &envd.Exit{ExitCode: int32(*result.ExitCode), Exited: true, Status: fmt.Sprint("exit status ", *result.ExitCode)}
	} else if result.Signal != nil {
		exit.Status = "signal: " + *result.Signal
	}
	if exit.ExitCode != 0 {
		exit.Error = new(strings.TrimSuffix(exit.Status+": "+result.Reason, ": "))
	}
	return exit
}

func (v *visit) listProcesses(ctx context.Context, _ *emptypb.Empty) (*envd.ProcessList, error) {
	pids := map[uint32]bool{}
	for _, status := range []jobs.Status{jobs.Held, jobs.Queued, jobs.Running} { // in the order that a job has them
		filter := service.JobFilter{Sandbox: v.box.ID, Status: status}
		list, err := v.service.ListJobs(ctx, v.caller, filter, service.Page{Limit: jobs.MaxSteps})
		if err != nil {
			return nil, err
		}
		for _, job := range list.Jobs {
			if pid, err := strconv.ParseUint(strings.TrimPrefix(job.ID, v.jobPrefix()), 10, 32); err == nil && job.ID == v.jobID(uint32(pid)) {
				pids[uint32(pid)] = true
			}
		}
	}
	list := new(envd.ProcessList)
	for _, pid := range slices.Sorted(maps.Keys(pids)) {
		job, err := v.service.Request(ctx, v.caller, v.jobID(pid))
		if err != nil {
			return nil, err
		}
		code := job.Code[:min(len(job.Code), service.FreeBytes)] // the list is held in memory
		command := &envd.Command{Cmd: shell, Args: append(slices.Clone(shellArgs), strings.ToValidUTF8(code, "")), Envs: job.Env, Cwd: &job.Cwd}
		list.Processes = append(list.Processes, &envd.Process{Pid: pid, Config: command})
	}
	return list, nil
}

// onProcess calls act with the id of a process's job. One that has ended is not found, as in E2B.
func (v *visit) onProcess(ctx context.Context, which *envd.Selector, act func(id string) error) error {
	if which.GetTag() != "" {
		return errUnsupported("finding a process by its tag")
	}
	id := v.jobID(which.GetPid())
	err := act(id)
	if service.IsKind(err, service.Conflict) {
		err = cmp.Or(v.stillThere(ctx, id), err)
	}
	if service.IsKind(err, service.NotFound) {
		return problem.New(http.StatusNotFound, "there is no process with pid %d", which.GetPid())
	}
	return err
}

func (v *visit) stillThere(ctx context.Context, id string) error {
	result, err := v.service.Await(ctx, v.caller, id, 0)
	if err == nil && result.Status.Final() {
		return &service.Error{Kind: service.NotFound}
	}
	return err
}

func (v *visit) resizeProcess(ctx context.Context, in *envd.ProcessRequest) (*emptypb.Empty, error) {
	return new(emptypb.Empty), v.onProcess(ctx, in.GetProcess(), func(id string) error {
		return v.service.Resize(ctx, v.caller, id, terminalOf(in.GetPty()))
	})
}

func (v *visit) sendInput(ctx context.Context, in *envd.InputRequest) (*emptypb.Empty, error) {
	return new(emptypb.Empty), v.onProcess(ctx, in.GetProcess(), func(id string) error {
		return v.service.SendInput(ctx, v.caller, id, append(in.GetInput().GetStdin(), in.GetInput().GetPty()...), false)
	})
}

func streamInput(ctx context.Context, events *connect.ClientStream[envd.InputEvent]) (*emptypb.Empty, error) {
	v := visitOf(ctx)
	var which *envd.Selector
	for events.Receive() {
		which = cmp.Or(which, events.Msg().GetStart().GetProcess())
		if data := events.Msg().GetData(); data != nil {
			if _, err := v.sendInput(ctx, &envd.InputRequest{Process: which, Input: data.GetInput()}); err != nil {
				return nil, v.rpcError(ctx, err)
			}
		}
	}
	return new(emptypb.Empty), events.Err()
}

func (v *visit) closeStdin(ctx context.Context, in *envd.ProcessRequest) (*emptypb.Empty, error) {
	return new(emptypb.Empty), v.onProcess(ctx, in.GetProcess(), func(id string) error {
		return v.service.SendInput(ctx, v.caller, id, nil, true)
	})
}

// sendSignal kills by cancelling, which also ends a job that has not started.
func (v *visit) sendSignal(ctx context.Context, in *envd.SignalRequest) (*emptypb.Empty, error) {
	return new(emptypb.Empty), v.onProcess(ctx, in.GetProcess(), func(id string) error {
		if in.GetSignal() != envd.SignalRequest_SIGNAL_SIGKILL {
			return v.service.Signal(ctx, v.caller, id, strings.TrimPrefix(in.GetSignal().String(), "SIGNAL_"))
		}
		if err := v.stillThere(ctx, id); err != nil {
			return err
		}
		_, err := v.service.Cancel(ctx, v.caller, id)
		return err
	})
}
