package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestJobsGoToTheWorkerThatHasTheirImage(t *testing.T) {
	t.Parallel()
	ctx, registry := t.Context(), testenv.NewImageRegistry(t)
	image := registry.Push(t, "tasks/a:1", testenv.Image{Programs: []string{"bash"}, Env: []string{"TASK=a"}})
	f := newFleet(t, fmt.Sprintf("policies: {default: {images: [%q]}}", registry.Host+"/tasks/*"))
	newWorker := func() *node {
		return f.worker("--backend=native", "--languages=bash", "--image-cache="+filepath.Join(t.TempDir(), "images"))
	}
	job := func(image string) *jobs.Job {
		return &jobs.Job{Language: "bash", Code: `echo "$TASK"`, Image: image, Limits: jobs.Limits{TimeoutMS: 60_000}}
	}
	front := f.dispatcher()
	first := newWorker()
	if _, err := front.client.Run(ctx, job(registry.Host+"/other:1")); err == nil || !strings.Contains(err.Error(), "none of the policy's images") {
		t.Errorf("an image that the policy does not allow: %v", err)
	}
	if got := must.Get(front.client.Run(ctx, job(registry.Host+"/tasks/missing"))); got.Status != jobs.Failed || got.Attempts != 1 {
		t.Errorf("a missing image ended as %s (%s) after %d attempts", got.Status, got.Reason, got.Attempts)
	}
	must.Get(front.client.Run(ctx, job(image)))

	front.kill() // the next has heard no heartbeat from before the pull
	front = f.dispatcher()
	second := newWorker()
	must.Eventually(t, "both workers are live", func() bool { return front.lists(first.name) && front.lists(second.name) })
	for range 6 {
		if got := must.Get(front.client.Run(ctx, job(image))); got.Stdout != "a\n" || got.Sandbox.Worker != first.name {
			t.Errorf("got %q (%s) from %s, and %s has the image", got.Stdout, got.Reason, got.Sandbox.Worker, first.name)
		}
	}
}
