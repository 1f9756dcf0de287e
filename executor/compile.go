package executor

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// compile returns what the compiler builds from a source. The compiler's sandbox
// runs nothing else. The error is a [*Verdict] if the program does not compile.
func (r *run) compile(ctx context.Context, source File) ([]File, error) {
	defer r.releaseSandbox()
	limits := r.job.CompileLimits
	placed, cmd := r.placeForCompiler(), r.lang.compileCommand(r.job)
	r.files, cmd.Args = placed.files([]File{source}, r.given), placed.rewrite(cmd.Args, source.Path)
	out, err := r.step(ctx, poolKey{image: r.lang.image, shape: ShapeOf(limits)}, cmd)
	if err := r.recordCompile(out, err); err != nil {
		return nil, err
	}
	return r.getBuilt(ctx, placed)
}

// recordCompile describes the compiler's run in the result. It returns the run's error, or
// a [*Verdict] if the program does not compile.
func (r *run) recordCompile(out Outcome, err error) error {
	step := judge(out, compiler, r.job.CompileLimits)
	step.Stdout, step.Stderr = jobs.Text(out.Stdout.Bytes, out.Stdout.Truncated), jobs.Text(out.Stderr.Bytes, out.Stderr.Truncated)
	if err != nil {
		r.result.Compile = &jobs.Step{Usage: step.Usage}
		return err
	}
	r.result.Compile = &step
	if step.Status != jobs.OK {
		message := Output{[]byte(step.Stdout + step.Stderr), out.Stdout.Truncated || out.Stderr.Truncated}
		r.result.SetStderr(message.first(r.job.Limits.OutputBytes))
		return &Verdict{jobs.CompileError, cmp.Or(step.Reason, "the program does not compile; stderr has the compiler's message")}
	}
	return nil
}

// getBuilt returns what the compiler has built, at the paths that the language names.
func (r *run) getBuilt(ctx context.Context, placed placement) ([]File, error) {
	limits := r.job.CompileLimits
	want, back := Selection{MaxBytes: limits.CollectBytes, MaxFiles: jobs.MaxCollected}, placement{moved: map[string]string{}}
	for _, pattern := range r.lang.Built {
		want.Patterns = append(want.Patterns, placed.path(pattern))
	}
	for name, moved := range placed.moved {
		back.moved[moved] = name
	}
	built, err := r.box.Get(ctx, want)
	switch {
	case err != nil:
		return nil, fmt.Errorf("get the built program: %w", err)
	case len(built.Omitted) > 0:
		return nil, &Verdict{jobs.CompileError, fmt.Sprintf(
			"the compiler built more than %d files or %d bytes (compile_limits.collect_bytes), or a file that cannot be read", jobs.MaxCollected, limits.CollectBytes)}
	case len(built.Files) == 0 && len(r.lang.Built) > 0:
		return nil, &Verdict{jobs.CompileError, "the compiler built no program"}
	}
	for i, file := range built.Files {
		built.Files[i].Path = back.path(file.Path)
	}
	return built.Files, nil
}
