package executor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// ErrKilled is wrapped by the error of a run whose program was ended from outside its
// sandbox, as by an operator or a daemon that frees memory.
var ErrKilled = errors.New("the program was killed from outside")

// lostChild is how GCC, make, bash, Go and Python say that a child of theirs was killed.
var lostChild = regexp.MustCompile(`\bKilled\b|Terminated signal|signal: (killed|terminated)|<Signals\.SIG(KILL|TERM)|BrokenProcessPool`)

// suspectKill returns how a command failed if somebody may have killed it or a child. A
// message on stderr alone does not justify repeating a command that has a proxy.
func suspectKill(cmd Command, out Outcome) (ending string, suspect bool) {
	const shellKilled, shellTerminated = 128 + 9, 128 + 15
	ending = "exit code " + strconv.Itoa(out.ExitCode)
	switch {
	case out.Exceeded != "":
		return "", false
	case out.Signal != "":
		return out.Signal, slices.Contains([]string{"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"}, out.Signal)
	case out.ExitCode != 0 && cmd.Proxy == nil && lostChild.Match(tail(out.Stderr.Bytes)):
		return ending + " and a report of a killed child", true
	default:
		return ending, out.ExitCode == shellKilled || out.ExitCode == shellTerminated
	}
}

// checkExternalKill returns an error unless a command's ending was its own doing.
//
// The kernel does not tell a parent who sent the signal. But a program that kills itself
// does so again, so the command runs once more in another sandbox, where nobody sees it.
// One with a proxy would repeat its calls, so that is left to a further attempt.
func (r *run) checkExternalKill(ctx context.Context, key poolKey, cmd Command, out Outcome) error {
	ending, suspect := suspectKill(cmd, out)
	if !suspect || key.shape.Judging && decided(out) {
		return nil
	}
	return r.confirmKill(ending, cmd.Proxy != nil, func() (bool, error) {
		check := *r
		check.box, check.unwatch, check.result, cmd.Tap = nil, nil, new(*r.result), nil
		defer check.releaseSandbox()
		if err := check.acquireSandbox(ctx, key); err != nil {
			return false, err
		}
		again, err := check.monitored(cmd, key.shape, func(cmd Command) (Outcome, error) { return RunCommand(ctx, check.box, cmd) })
		check.box.note(again, err)
		_, suspect := suspectKill(cmd, again)
		return suspect, err
	})
}

// confirmKill returns an error unless a command whose ending is suspect has such an ending
// again. That need not be the same one, or a program could escape its verdict by varying it.
func (r *run) confirmKill(ending string, proxied bool, repeat func() (suspect bool, _ error)) error {
	switch {
	case slices.Contains(r.selfInflicted, ending), proxied && !r.opts.Repeatable:
		return nil
	case proxied:
		return fmt.Errorf("%w, or else by itself: it ended with %s", ErrKilled, ending)
	}
	again, err := repeat()
	if err != nil {
		return err
	}
	if !again {
		return fmt.Errorf("%w: it ended with %s, and did not when it ran again", ErrKilled, ending)
	}
	r.selfInflicted = append(r.selfInflicted, ending)
	return nil
}
