package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func (a *auditCommand) runVerify(ctx context.Context, msg *messenger, out io.Writer, args []string) (err error) {
	var keys []audit.Key
	if a.keys != "" {
		if keys, err = readKeys(a.keys); err != nil {
			return fmt.Errorf("--keys %s: %w", a.keys, err)
		}
	}
	sum := &verifyReport{out: out, json: a.json}
	saved := savedTrail{path: a.saved, session: a.session, prunedBefore: a.prunedBefore}
	if len(args) == 1 {
		saved.job = args[0]
	}
	switch {
	case isExport(a.saved):
		err = a.verifyExport(ctx, msg, keys, sum, args)
	case a.saved != "" && keys != nil:
		err = saved.verify(ctx, keys, sum)
	default:
		err = a.target.read(ctx, msg, "audit trail or keys", func(ctx context.Context, conn connection) (err error) {
			live := &liveTrail{conn: conn, pinned: keys != nil, sum: sum}
			live.keys.Store(&keys)
			if err := live.fetchKeys(ctx); err != nil {
				return err
			}
			switch {
			case a.saved != "":
				return saved.verify(ctx, *live.keys.Load(), sum)
			case len(args) == 1:
				return live.verifyJob(ctx, args[0], a.session, conn.trailOf)
			default:
				return live.verifySession(ctx, cmp.Or(a.session, jobs.DefaultSession))
			}
		})
	}
	if err != nil {
		return err
	}
	return sum.conclude(msg)
}

// verifyReport prints what verification finds, and counts it. It is safe for concurrent use.
type verifyReport struct {
	out  io.Writer
	json bool

	mu                                             sync.Mutex
	jobs, events, unfinished, pruned, withFindings int
	sandboxes, aboutSession                        int
}

// unfinished marks a line of output that is a notice, and no finding.
const unfinished audit.Kind = "unfinished"

// Trail reports on one job or live sandbox, whose trail is not empty unless there is a finding.
func (v *verifyReport) Trail(trail []audit.Entry, findings []audit.Finding) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.events += len(trail)
	ofSandbox := len(trail) > 0 && trail[0].Sandbox != nil
	if ofSandbox {
		v.sandboxes++
	} else {
		v.jobs++
	}
	if len(findings) > 0 {
		v.withFindings++
	} else if last := trail[len(trail)-1]; last.Type != audit.Finished && !ofSandbox {
		v.unfinished++
		findings = []audit.Finding{{Job: last.Job, Index: last.Index, Kind: unfinished, Detail: fmt.Sprintf("the trail ends at %q, with no result", last.Type)}}
	} else if trail[0].Index > 0 {
		v.pruned++
	}
	return v.print(findings)
}

// Session reports what is wrong beside the trails that are there.
func (v *verifyReport) Session(findings []audit.Finding) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.aboutSession += len(findings)
	return v.print(findings)
}

func (v *verifyReport) print(findings []audit.Finding) error {
	if v.json {
		return printJSONLines(v.out, findings)
	}
	for _, finding := range findings {
		if err := printText(v.out, sanitize.Text(finding.String())+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// conclude prints the summary, and returns the command's exit.
func (v *verifyReport) conclude(msg *messenger) error {
	checked := count(v.jobs, "job")
	if v.sandboxes > 0 {
		checked += fmt.Sprintf(" and %s of live sandboxes", count(v.sandboxes, "trail"))
	}
	summary := fmt.Sprintf("checked %s of %s: %d sound", count(v.events, "event"), checked, v.jobs+v.sandboxes-v.unfinished-v.withFindings)
	if v.pruned > 0 {
		summary += fmt.Sprintf(" (%d without first events, which the retention dropped)", v.pruned)
	}
	if v.unfinished > 0 {
		summary += fmt.Sprintf(", %d unfinished", v.unfinished)
	}
	if v.withFindings > 0 {
		summary += fmt.Sprintf(", %d with findings", v.withFindings)
	}
	if v.aboutSession > 0 {
		summary += fmt.Sprintf("; %s about the session as a whole", count(v.aboutSession, "finding"))
	}
	if v.json {
		msg.sayf("%s", summary)
	} else if err := printText(v.out, summary+"\n"); err != nil {
		return err
	}
	if v.withFindings+v.aboutSession > 0 {
		return &exitError{code: exitFailure}
	}
	return nil
}
