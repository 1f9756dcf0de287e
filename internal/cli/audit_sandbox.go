package cli

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// trailOf returns the trail of the job with an id, or if there is none, of the live sandbox.
func (c connection) trailOf(ctx context.Context, id string) (*api.Trail, error) {
	trail, noJob := c.Trail(ctx, id)
	if !isHTTPStatus(noJob, http.StatusNotFound) {
		return trail, noJob
	}
	trail, err := c.SandboxTrail(ctx, id)
	if isHTTPStatus(err, http.StatusNotFound) {
		return nil, noJob
	}
	return trail, err
}

// sandboxReport describes a live sandbox from its own trail, which is not empty.
func sandboxReport(trail []audit.Entry) string {
	t, first := newTable(), trail[0]
	t.field("Sandbox", first.Job)
	t.field("Session", first.Session)
	t.field("Tenant", first.Tenant)
	if spec := first.Sandbox.Spec; spec != nil {
		t.field("Created by", first.Actor)
		t.field("Forked from", spec.Parent)
		t.field("Image", spec.Image)
		t.field("Policy", fmt.Sprintf("%s, isolation at least %s", spec.Policy, spec.Isolation))
		t.field("Limits", limits(spec.Limits))
		for _, name := range slices.Sorted(maps.Keys(spec.Labels)) {
			t.field("Label", name+"="+spec.Labels[name])
		}
	}
	describeEvents(t, trail)
	return t.String()
}

// sandboxChange says what an event of a sandbox's trail did.
func sandboxChange(kind audit.Type, e *audit.SandboxEvent) []string {
	switch standing := e.Standing; {
	case e.File != nil:
		return []string{fmt.Sprintf("%s %s", e.File.Op, e.File.Path)}
	case e.Port != 0:
		return []string{fmt.Sprintf("port %d", e.Port)}
	case standing == nil:
		return nil
	case kind == audit.Created, kind == audit.Updated:
		idle := time.Duration(standing.IdleMS) * time.Millisecond
		return []string{fmt.Sprintf("until %s, pausing after %v", standing.Expires.UTC().Format(timeLayout), idle)}
	case standing.Snapshot != "":
		return []string{standing.Reason, "snapshot " + short(standing.Snapshot)}
	default:
		return []string{standing.Reason}
	}
}
