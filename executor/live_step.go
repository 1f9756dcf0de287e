package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// StepOptions are the hooks of a step that are no part of its job.
type StepOptions struct {
	// Proxy takes the calls of the step's processes until it ends.
	Proxy Proxy
	Tap   Tap
	// Observer is shown what the step's processes do until it ends.
	Observer Observer
	// Workspace, if set, is restored to /workspace before the step, and saved after it.
	Workspace *Workspace
	// OnStart, if set, is called once the program runs. It must not block.
	OnStart func(Controls)
}

// Run runs a job as a step, with the contract of [Executor.RunWith]. What it leaves running
// goes on in the background, unless a limit or the end of ctx has stopped it.
func (l *Live) Run(ctx context.Context, resolved jobs.Resolved, opts StepOptions) (*jobs.Result, error) {
	job := resolved.Job()
	for _, limits := range []*jobs.Limits{&job.Limits, &job.CompileLimits} {
		if whole := l.spec.Limits; *limits != (jobs.Limits{}) {
			limits.MemoryMB, limits.CPUs, limits.Pids, limits.DiskMB = whole.MemoryMB, whole.CPUs, whole.Pids, whole.DiskMB
		}
	}
	s := l.newStep(&run{
		Executor: l.executor, job: job, opts: RunOptions{Proxy: opts.Proxy, Tap: opts.Tap, Workspace: opts.Workspace},
		result: &jobs.Result{ID: job.ID, Session: job.Session}, progress: new(Progress),
	})
	s.onStart = opts.OnStart
	if feed := l.kernel.Activity(); feed != nil && opts.Observer != nil {
		defer feed.Watch(s.id.Label(), opts.Observer)()
	} else if job.Record || opts.Observer != nil {
		return s.result, errors.New("a step's activity can be recorded only if both it and its sandbox have an observer")
	}
	s.lang.Language = l.language(job.Language)
	if s.lang.Language == nil {
		return conclude(s.result, &Verdict{jobs.Failed, fmt.Sprintf("the sandbox's node has no language %q", job.Language)})
	}
	if err := s.admit(job, s.lang); err != nil {
		return s.result, err
	}
	err := s.do(ctx)
	if err != nil && !isVerdict(err) {
		err = cmp.Or(ctx.Err(), err)
	}
	return conclude(s.result, err)
}

// language returns one that the node is configured for, or nil. Its program may be the
// image's, or have been installed by a step.
func (l *Live) language(name string) *Language {
	own, forImages := l.executor.languages[name], l.executor.imageLanguages[name]
	if own != nil && (l.spec.Image == "" || forImages == nil) {
		return own.withoutSetup()
	}
	return forImages
}

// needsLive reports whether a job that names no sandbox gets a live one to itself. A named
// image gets one where that takes nothing away, since its programs expect a writable root.
func (r *run) needsLive() bool {
	plain := !r.job.Tested() && r.opts.Workspace == nil && r.job.Mounts() == jobs.Mounts{} && r.lang.ResidentMB == 0
	_, live := r.backend.(LiveBackend)
	return r.job.NeedsLive() || live && r.job.NamedImage() != "" && plain
}

// runInLive runs the job as the only step of a new live sandbox. A compiler has limits of its
// own, and so a sandbox of its own, as for any job.
func (r *run) runInLive(ctx context.Context) error {
	if _, live := r.backend.(LiveBackend); !live || r.job.Sandbox != "" {
		return fmt.Errorf("the %s backend cannot run this job, which needs a live sandbox of gvisor's", r.node.Backend)
	}
	var built []File
	if len(r.lang.Compile) > 0 && r.lang.ResidentMB == 0 {
		own, err := r.lang.files(r.job)
		if err != nil {
			return &Verdict{jobs.CompileError, err.Error()}
		}
		r.given = own[1:]
		if built, err = r.compile(ctx, own[0]); err != nil {
			return err
		}
	}
	spec := LiveSpec{ID: jobs.NewID(), Limits: r.job.Limits, Proxy: r.opts.Proxy, Observer: r.opts.Observer}
	l, err := r.openLiveOn(ctx, spec, sandboxImage{Image: r.lang.image, release: func() {}}, "") // the run holds the image
	if err != nil {
		return fmt.Errorf("start a sandbox: %w", err)
	}
	defer l.detach()
	defer destroy(context.WithoutCancel(ctx), l.kernel, r.log)
	s := l.newStep(r)
	s.alone, s.built = true, built
	return s.do(ctx)
}

// liveStep is a run in a live sandbox.
type liveStep struct {
	*run
	live    *Live
	id      livewire.Step
	onStart func(Controls)
	cell    cellReport
	emptied bool   // its workspace was, before it ran
	alone   bool   // the sandbox runs nothing else, ever
	built   []File // if it is alone, what its compiler has built elsewhere
}

func (l *Live) newStep(r *run) *liveStep {
	r.result.Sandbox = l.about
	r.addUnenforced(r.node.Unenforced...)
	return &liveStep{run: r, live: l, id: livewire.Step(l.lastStep.Add(1))}
}

func (s *liveStep) do(ctx context.Context) error {
	switch {
	case s.lang.ResidentMB > 0:
		return &Verdict{jobs.Failed, s.job.Language + " has a runtime of its own, which takes no sandbox, cell, user or cwd"}
	case s.job.Cell && !s.lang.HasCells():
		return &Verdict{jobs.Failed, s.job.Language + " has no cells, which need Python or Node"}
	}
	select {
	case s.live.steps <- struct{}{}:
		defer func() { <-s.live.steps }()
	default:
		return &Verdict{jobs.Failed, fmt.Sprintf("the sandbox already runs %d jobs, which is the most at once", jobs.MaxSteps)}
	}
	if err := s.live.trust(ctx, s.opts.Proxy); err != nil {
		return err
	}
	if err := s.lendSetup(ctx); err != nil {
		return err
	}
	if err := s.restoreWorkspace(ctx); err != nil {
		return err
	}
	end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	defer s.live.proxies.add(s.id, s.opts.Proxy)()
	if len(s.lang.Compile) > 0 && !s.alone {
		if err := s.compile(ctx); err != nil {
			return err
		}
	}
	out, err := s.execute(ctx, s.programCommand(), true)
	addUsage(&s.result.Usage, out)
	s.recordOutcome(out, judge(out, program, s.job.Limits))
	if s.job.Cell {
		s.recordCell(out)
	}
	if err != nil {
		return err
	}
	if err := s.collect(ctx); err != nil {
		return err
	}
	return s.saveTree(ctx)
}

// begin writes the step's files. The agent keeps the step until end is called.
func (s *liveStep) begin(ctx context.Context) (end func(), err error) {
	files, err := s.lang.files(s.job)
	if err != nil {
		return nil, &Verdict{jobs.CompileError, err.Error()}
	}
	begin := livewire.Begin{Step: s.id, User: s.job.User, Cwd: s.job.StartFolder()}
	own := s.place(&begin, files[0])
	files = append(files[1:], own...)
	for i, file := range files {
		temporary := i >= len(files)-len(own) && s.lang.movable()
		begin.Files = append(begin.Files, livewire.File{Path: s.resolve(file.Path), Size: int64(len(file.Content)), Mode: file.Mode, Temporary: temporary})
	}
	// The stream must outlast ctx, for the agent to know the step that it is told to kill.
	x := s.live.open(context.WithoutCancel(ctx), livewire.VerbBegin, begin)
	stop := context.AfterFunc(ctx, func() { x.Close() })
	for _, file := range files {
		x.setPatience(answerTimeout)
		_, _ = x.Write(file.Content) // the answer says what went wrong
	}
	err = x.answer(new(livewire.Done))
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		x.Close()
		return nil, asVerdict(err)
	}
	return func() { x.Close() }, nil
}

// asVerdict blames the job for what the agent refuses: the sandbox is as its jobs have left it.
func asVerdict(err error) error {
	if failure, ok := errors.AsType[*livewire.Failure](err); ok {
		return &Verdict{jobs.Failed, failure.Message}
	}
	return err
}

// resolve returns the absolute form of a path in a job.
func (s *liveStep) resolve(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(s.job.StartFolder(), name)
}

// place returns the source and its helpers at paths where no other step has any. A language
// whose command cannot be told where they are has them in the working folder, by their names.
func (s *liveStep) place(begin *livewire.Begin, source File) []File {
	folder, name := s.id.Folder(), path.Base(s.lang.File)
	s.placed = placement{moved: map[string]string{}, reserved: map[string]bool{}}
	own := append([]File{source}, s.built...)
	switch {
	case s.job.Cell:
		return nil
	case !s.lang.movable():
		return own
	case len(s.lang.Compile) > 0: // the compiler works in the step's folder
		begin.Mirror, begin.Unmirrored = true, s.lang.builtRoots()
		for _, name := range append(s.lang.builtRoots(), s.lang.File) {
			s.placed.moved[name] = path.Join(folder, name)
		}
	default:
		inside := fmt.Sprintf("%s%d-%s", hiddenPrefix, s.id, name)
		if path.Ext(name) == ".py" {
			inside = fmt.Sprintf("%s%d_%s", modulePrefix, s.id, name)
		}
		s.placed.moved[s.lang.File] = inside
		s.lang.placeAside(&s.placed, source.Content, folder, begin.Cwd)
		if s.placed.reserved[inside] {
			begin.Leftovers = []string{s.resolve(inside)}
		}
	}
	own = s.placed.files(own, nil)
	s.plots = s.lang.MayPlot(s.job)
	if s.plots {
		own = append(own, plotFiles(path.Join(folder, plotDir))...)
	}
	return own
}

func (s *liveStep) compile(ctx context.Context) error {
	cmd := s.lang.compileCommand(s.job)
	cmd.Env = s.environment(cmd.Env, s.live.spec.Env, map[string]string{"TMPDIR": s.id.Folder()})
	out, err := s.execute(ctx, cmd, false)
	return s.recordCompile(out, err)
}

func (s *liveStep) programCommand() Command {
	cmd := s.lang.command(s.job, s.placed)
	var proxied map[string]string
	if s.opts.Proxy != nil {
		proxied = s.live.proxyEnv(s.id)
	}
	cmd.Env = s.environment(cmd.Env, proxied, s.live.spec.Env, s.job.Env)
	if s.job.Terminal != nil {
		cmd.Env["TERM"] = cmp.Or(cmd.Env["TERM"], "xterm-256color")
	}
	if s.plots {
		s.loadPlotHook(cmd, s.id.Folder())
	}
	cmd.Tap, cmd.Interactive = s.opts.Tap, s.job.Interactive || s.job.Terminal != nil
	return cmd
}

// environment lays variables over the image's, the last on top. A language adds its folders
// to the PATH, and takes away none of an image's that it was not made for.
func (s *liveStep) environment(language map[string]string, layers ...map[string]string) map[string]string {
	env := map[string]string{}
	maps.Copy(env, s.live.imageEnv)
	maps.Copy(env, language)
	if own := s.lang.Env["PATH"]; own != "" {
		env["PATH"] = strings.Join(slices.Compact([]string{s.live.imageEnv["PATH"], own}), ":")
	}
	for _, layer := range layers {
		maps.Copy(env, layer)
	}
	return env
}
