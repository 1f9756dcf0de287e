package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/backends"
	"github.com/mayfly-fleet/mayfly/internal/command"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing"
)

// cancelTimeout bounds the cancelling of a job by a command that has been told to stop.
const cancelTimeout = 10 * time.Second

// target is where a command sends its requests: a server, or a private fleet.
type target struct {
	server, token string
	fleet         embedded.Config
	fleetFlags    *pflag.FlagSet
}

// connection is a target that is ready for use.
type connection struct {
	*client.Client
	// chosen is the isolation that --backend auto settled on, if it was asked to.
	chosen jobs.Isolation
}

func (t *target) register(flags *pflag.FlagSet) {
	flags.StringVar(&t.server, "server", "", "`URL` of a server; without one, a private fleet is started")
	flags.StringVar(&t.token, "token", "", "bearer token for the server; MAYFLY_TOKEN keeps it out of the process list")
	t.fleetFlags = pflag.NewFlagSet("fleet", pflag.ContinueOnError)
	t.fleet.Flags(t.fleetFlags)
	flags.AddFlagSet(t.fleetFlags)
}

// sizeFor spares a private fleet that will run one job the time of starting
// sandboxes for others.
func (t *target) sizeFor(job *jobs.Job) {
	sandboxes, language := &t.fleet.Sandboxes, cmp.Or(job.Language, jobs.DefaultLanguage)
	if !t.fleetFlags.Changed("warm") {
		sandboxes.Warm = -1
	}
	// A folder may hold other jobs, and a configuration other languages.
	_, known := executor.DefaultLanguages()[language]
	if known && len(sandboxes.Languages) == 0 && t.fleet.Data == "" && t.fleet.ConfigPath == "" {
		sandboxes.Languages = []string{language}
	}
}

// use calls work with a connection. A private fleet outlives ctx until work
// returns, so that work can cancel its jobs; if the fleet fails, work's context ends.
func (t *target) use(ctx context.Context, con *console, work func(context.Context, connection) error) error {
	if t.server == "" {
		return t.usePrivate(ctx, con, work)
	}
	if err := t.refuseFleetFlags(); err != nil {
		return err
	}
	c, err := client.New(t.server, client.WithToken(t.token), client.WithRetryNotice(con.retrying))
	if err != nil {
		return err
	}
	defer c.Close()
	return work(ctx, connection{Client: c})
}

// refuseFleetFlags keeps a server from seeming to obey, say, --runtime runsc. A
// twin in the environment is let be, since it may be meant for `mayfly serve`.
func (t *target) refuseFleetFlags() (err error) {
	t.fleetFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && os.Getenv(command.EnvName(flag.Name)) == "" {
			err = fmt.Errorf("--%s sets up a private fleet, and has no effect on the server that --server or MAYFLY_SERVER names", flag.Name)
		}
	})
	return err
}

func (t *target) usePrivate(ctx context.Context, con *console, work func(context.Context, connection) error) (err error) {
	cfg := t.fleet
	cfg.Logger = tracing.NewLogger(con.out, slog.LevelWarn)
	con.status("starting a private fleet")
	fleet, err := embedded.Start(ctx, cfg)
	con.status("")
	if err != nil {
		return err
	}
	defer func() {
		if err := fleet.Close(); err != nil {
			con.sayf("stopping the private fleet: %v", err)
		}
	}()
	c, err := client.New(fleet.URL(), client.WithHTTPClient(fleet.HTTPClient()), client.WithToken(t.token), client.WithRetryNotice(con.retrying))
	if err != nil {
		return err
	}
	defer c.Close()
	conn := connection{Client: c}
	if !cfg.NoWorker && cfg.Sandboxes.Backend == backends.Auto {
		info := fleet.Info()
		con.sayf("using %s", describeBackend(info))
		if cfg.Sandboxes.Runtime == "" {
			conn.chosen = info.Isolation
		}
	}

	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	var failure error
	watcher.Go(func() {
		defer stop()
		failure = fleet.Wait(ctx)
	})
	err = work(ctx, conn)
	stop()
	watcher.Wait()
	if failure != nil && !errors.Is(failure, context.Canceled) {
		return fmt.Errorf("the private fleet failed: %w", failure)
	}
	return err
}

// run runs a job that has an ID to its final result. If ctx ends first it cancels
// the job, and returns the result that it then has.
func (c connection) run(ctx context.Context, job *jobs.Job) (*jobs.Result, error) {
	result, err := c.Run(ctx, job)
	if err == nil || ctx.Err() == nil {
		return result, err
	}
	grace, done := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer done()
	result, err = c.Cancel(grace, job.ID)
	if err == nil && !result.Status.Final() {
		result, err = c.Wait(grace, job.ID)
	}
	switch e, _ := errors.AsType[*client.Error](err); {
	case err == nil:
		return result, nil
	case e != nil && e.Status == http.StatusNotFound: // it had not been accepted
		return nil, ctx.Err()
	default:
		return nil, fmt.Errorf("job %s may still run, because cancelling it failed: %v", job.ID, err)
	}
}

// refused reports whether err blames the job itself, so that others may yet run.
func refused(err error) bool {
	if e, ok := errors.AsType[*client.Error](err); ok {
		switch e.Status {
		case http.StatusBadRequest, http.StatusForbidden, http.StatusConflict,
			http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
			return true
		}
	}
	return len(jobs.FieldErrors(err)) > 0
}
