package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strings"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	maxNamed       = 8 // denied hosts, and again files that were left out
	maxReasonBytes = 1000
)

// narrate says how a job ended and what to do about it, then what else went wrong, and
// last what it printed.
func narrate(r *jobs.Result, images int, leftOut []jobs.Omission) string {
	lines := append([]string{headline(r)}, denials(r.Network)...)
	if saved := r.Workspace; saved != nil && !saved.Saved && r.Status.Verdict() && r.Status != jobs.CompileError {
		lines = append(lines, fmt.Sprintf("The workspace was NOT saved, and is as before this call: %s.", reason(saved.Reason)))
	}
	if images > 0 {
		lines = append(lines, fmt.Sprintf("Images attached: %d.", images))
	}
	var omitted []string
	for _, file := range leftOut {
		omitted = append(omitted, fmt.Sprintf("Left out %s (%s): %s.", quoted(file.Path), size(file.Size), reason(file.Reason)))
	}
	if r.Workspace != nil {
		for _, entry := range r.Workspace.Omitted {
			omitted = append(omitted, fmt.Sprintf("NOT saved: %s, because %s.", quoted(entry.Path), reason(entry.Reason)))
		}
	}
	lines = append(lines, firstFew(omitted, "files were left out")...)

	stdout, stderr := r.Stdout, r.Stderr
	if r.Status == jobs.CompileError && r.Compile != nil {
		stdout, stderr = cmp.Or(stdout, r.Compile.Stdout), cmp.Or(stderr, r.Compile.Stderr)
	}
	shown := displayed(r)
	if stdout+stderr == "" && r.Status.Verdict() && images == 0 && shown == nil {
		lines = append(lines, "It printed nothing.")
	}
	head := headBytes
	if r.Status == jobs.CompileError { // a compiler's first error is the one to fix
		head = shownBytes / 2
	}
	lines = append(lines, stream("stdout", stdout, r.StdoutTruncated, head)...)
	lines = append(lines, stream("stderr", stderr, r.StderrTruncated, head)...)
	return strings.Join(append(lines, shown...), "\n")
}

// displayed returns the lines that show a cell's displays in text, and its value.
func displayed(r *jobs.Result) []string {
	var texts []string
	for _, display := range r.Displays {
		isValue := r.Value != nil && display["text/plain"] == *r.Value
		if text := cmp.Or(display["text/markdown"], display["text/plain"], display["text/html"]); text != "" && !isValue && imageOf(display) == "" {
			texts = append(texts, text)
		}
	}
	lines := stream("displayed", strings.Join(texts, "\n"), false, headBytes)
	if r.Value != nil {
		lines = append(lines, stream("value", *r.Value, false, shownBytes/2)...)
	}
	return lines
}

func headline(r *jobs.Result) string {
	why := reason(r.Reason)
	switch r.Status {
	case jobs.OK:
		return fmt.Sprintf("ok: exit code 0 after %d ms%s.", r.Usage.WallMS, aside(why))
	case jobs.Failed:
		return "failed: " + ending(r) + "."
	case jobs.CompileError:
		return fmt.Sprintf("compile_error: %s. Nothing ran. Fix it and run it again.", why)
	case jobs.Timeout:
		return fmt.Sprintf("timeout: %s. Do less in one call, or raise timeout_ms within its maximum.", why)
	case jobs.OutOfMemory:
		return fmt.Sprintf("out_of_memory: %s. Work in smaller pieces, or raise memory_mb within its maximum.", why)
	case jobs.Blocked:
		if r.Attempts > 0 { // by a worker, for something that the caller can mend
			return fmt.Sprintf("blocked: %s. Nothing ran.", why)
		}
		return fmt.Sprintf("blocked: %s. Nothing ran. Do not try to get around this; tell the user if the task needs it.", why)
	case jobs.Held:
		return fmt.Sprintf("held: %s. Nothing has run yet, and later runs wait behind it. Ask the user to have it approved (mayfly approve %s), then call %s with that id, or %s to drop it. Do not send the code again.",
			why, r.ID, waitForJob, cancelJob)
	case jobs.OverQuota:
		return fmt.Sprintf("over_quota: %s. Trying again will not help; tell the user.", why)
	case jobs.Cancelled:
		return "cancelled: the job was stopped before it finished." + aside(why)
	case jobs.Expired:
		return "expired: the job waited too long, and never ran." + aside(why)
	case jobs.CheckerError:
		return "checker_error: the job's checker or interactor failed, so the code has no verdict." + aside(why)
	case jobs.FleetError:
		return fmt.Sprintf("fleet_error: the sandbox service failed, not the code, which may have run in part. Try once more, then tell the user of job %s.%s", r.ID, aside(why))
	default:
		return fmt.Sprintf("%s: the job has not finished. Call %s again.%s", r.Status, waitForJob, aside(why))
	}
}

func ending(r *jobs.Result) string {
	switch {
	case r.Signal != nil:
		return "killed by " + *r.Signal + aside(reason(r.Reason))
	case r.ExitCode != nil:
		return fmt.Sprintf("exit code %d%s", *r.ExitCode, aside(reason(r.Reason)))
	default:
		return reason(r.Reason)
	}
}

func aside(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

// ruling matches as much of a guard's reason as quotes its pattern.
var ruling = regexp.MustCompile(`(?s)the policy (blocks|asks for approval of) .*, found in `)

// forTools names limits as the tools do, and drops advice that only a user of the API can take.
var forTools = strings.NewReplacer(
	"(limits.", "(", "limits.timeout_ms:", "timeout_ms:", "limits.memory_mb:", "memory_mb:", "limits.disk_mb", "disk_mb",
	"; try again with the same job id", "", ", so send it in a job's files", "",
)

// reason shortens the fleet's words, and takes out a guardrail's pattern, which would
// show a model what to write around.
func reason(text string) string {
	text = ruling.ReplaceAllString(text, "the policy $1 something in ")
	return clip(strings.TrimSuffix(forTools.Replace(text), "."), maxReasonBytes)
}

func denials(traffic *jobs.Traffic) (lines []string) {
	if traffic == nil {
		return nil
	}
	for _, host := range traffic.Hosts {
		if host.Decision == jobs.Denied {
			lines = append(lines, fmt.Sprintf("Network access to %s (port %d) was denied: %s.", quoted(host.Host), host.Port, reason(host.Reason)))
		}
	}
	lines = firstFew(lines, "hosts were denied")
	if traffic.Exhausted != "" {
		lines = append(lines, fmt.Sprintf("The network was cut off at its limit for one call (%s). Spread the requests over several calls.", traffic.Exhausted))
	}
	return lines
}

func firstFew(lines []string, what string) []string {
	if len(lines) <= maxNamed {
		return lines
	}
	return append(lines[:maxNamed:maxNamed], fmt.Sprintf("%d more %s.", len(lines)-maxNamed, what))
}

// explain says why a call has no result, and whether to try again.
func explain(err error) string {
	answer, answered := errors.AsType[*client.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		return "The call was cancelled."
	case len(jobs.FieldErrors(err)) > 0:
		return invalid(strings.ReplaceAll(err.Error(), "\n", "; "))
	case !answered:
		return fmt.Sprintf("The sandbox service is not answering: %s. Try once more, then tell the user.", reason(err.Error()))
	}
	why := reason(cmp.Or(answer.Detail, answer.Title))
	switch {
	case answer.QuotaSpent():
		return fmt.Sprintf("over_quota: %s. Trying again will not help; tell the user.", why)
	case answer.RetryAfter > 0:
		return fmt.Sprintf("Not now: %s. Try again in %.0f s.", why, math.Ceil(answer.RetryAfter.Seconds()))
	case answer.Status == http.StatusForbidden:
		return fmt.Sprintf("Not allowed: %s. Do not try to get around this; tell the user if the task needs it.", why)
	case answer.Status == http.StatusUnauthorized:
		return fmt.Sprintf("Not allowed: %s. Only the user can fix this, in the MCP server's settings.", why)
	case answer.Status >= http.StatusInternalServerError:
		return fmt.Sprintf("The sandbox service failed: %s. Try once more, then tell the user.", why)
	default:
		return invalid(why)
	}
}

func invalid(why string) string {
	return fmt.Sprintf("Invalid input, so nothing was done: %s.", reason(why))
}

// refused reports whether err proves that a job was not accepted.
func refused(err error) bool {
	answer, answered := errors.AsType[*client.Error](err)
	return answered && answer.Status < http.StatusInternalServerError || len(jobs.FieldErrors(err)) > 0
}

func hasStatus(err error, status int) bool {
	answer, answered := errors.AsType[*client.Error](err)
	return answered && answer.Status == status
}
