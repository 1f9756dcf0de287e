package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// user is the submitter of upgradeConfig, at one server.
type user struct {
	*client.Client
	t   *testing.T
	dir string // where its commands run
}

func userOf(t *testing.T, server string) user {
	u := user{Client: must.Get(client.New(server, client.WithToken(upgradeSubmitter))), t: t, dir: t.TempDir()}
	t.Cleanup(u.Close)
	return u
}

// submit returns the id of a job, which is in bash.
func (u user) submit(job jobs.Job) string {
	job.Language = "bash"
	job.Limits.TimeoutMS = cmp.Or(job.Limits.TimeoutMS, patience.Milliseconds())
	return must.Get(u.Submit(u.t.Context(), &job)).ID
}

func (u user) expect(id string, status jobs.Status, stdout string) {
	u.t.Helper()
	result := must.Get(u.Wait(u.t.Context(), id))
	if result.Status != status || result.Stdout != stdout {
		u.t.Fatalf("want %s and %q, got %+v", status, stdout, result)
	}
}

func (u user) run(job jobs.Job, status jobs.Status, stdout string) {
	u.t.Helper()
	u.expect(u.submit(job), status, stdout)
}

func (u user) cancelWhileRunning(id string) {
	for event, err := range u.Events(u.t.Context(), u.submit(jobs.Job{ID: id, Code: "echo started; sleep 100"})) {
		if must.Do(u.t, err); event.Type == api.EventStdout {
			break
		}
	}
	if result := must.Get(u.Cancel(u.t.Context(), id)); result.Status != jobs.Cancelled {
		u.t.Fatalf("the cancelled job is %+v", result)
	}
}

// command runs a mayfly program, and returns both of its streams and its exit code.
func (u user) command(name string, args ...string) (out string, code int) {
	cmd := program(u.t, name, args...)
	cmd.Dir, cmd.Env = u.dir, append(cmd.Env, "MAYFLY_SERVER="+u.Server(), "MAYFLY_TOKEN="+upgradeSubmitter)
	printed, _ := cmd.CombinedOutput() // the exit code tells
	return string(printed), cmd.ProcessState.ExitCode()
}

// verifyTrails has each program verify the trails of every session.
func (u user) verifyTrails(programs ...string) {
	sessions := must.Get(u.Sessions(u.t.Context(), 100)).Sessions
	if len(sessions) == 0 {
		u.t.Error("no session has a trail")
	}
	for _, name := range programs {
		for _, session := range sessions {
			if out, code := u.command(name, "audit", "--verify", "--session", session.ID); code != 0 {
				u.t.Errorf("%s does not verify session %s:\n%s", name, session.ID, out)
			}
		}
	}
}

// get returns the document at a path, or the digest of a file.
func (u user) get(path string) (document any) {
	request := must.Get(http.NewRequestWithContext(u.t.Context(), http.MethodGet, u.Server()+path, http.NoBody))
	request.Header.Set("Authorization", "Bearer "+upgradeSubmitter)
	response, err := http.DefaultClient.Do(request)
	must.Do(u.t, err)
	defer response.Body.Close()
	body := must.Get(io.ReadAll(response.Body))
	switch {
	case response.StatusCode != http.StatusOK:
		u.t.Errorf("GET %s: %s %s", path, response.Status, body)
	case strings.Contains(path, "/files/") && !strings.HasSuffix(path, "/audit"): // a session is called files too
		document = audit.Digest(body)
	default:
		must.Do(u.t, json.Unmarshal(body, &document))
	}
	return document
}

// storedWork is what a server was given, and what it then answered.
type storedWork struct {
	answers map[string]any // by path
	testSet string
	large   []byte // a file of several pieces
}

const callMock = `exec 3<>/dev/tcp/127.0.0.1/3128
printf 'GET http://mock.test/ HTTP/1.1\r\nHost: mock.test\r\nConnection: close\r\n\r\n' >&3; grep -o 'answer [0-9]' <&3`

// storeWork puts something in each of a server's stores.
func storeWork(t *testing.T, u user) storedWork {
	ctx := t.Context()
	s := storedWork{answers: map[string]any{}, large: make([]byte, 5<<20)}
	must.Get(rand.NewChaCha8([32]byte{}).Read(s.large))
	s.testSet = must.Get(u.PutTests(ctx, []jobs.Test{{Stdin: "a", Expected: "a"}}))

	u.run(jobs.Job{Code: "exit 3", Labels: map[string]string{"k": "v"}}, jobs.Failed, "")
	u.run(jobs.Job{Code: "forbidden"}, jobs.Blocked, "")
	u.run(jobs.Job{Code: "cat", TestSet: s.testSet}, jobs.OK, "a")
	u.run(jobs.Job{Code: "cat >copy", Stdin: strings.Repeat("chunk\n", 200_000), Collect: []string{"copy"}}, jobs.OK, "")
	u.cancelWhileRunning("cancelled")

	must.Get(u.PutFile(ctx, "files", "large", s.large, client.PutOptions{}))
	u.run(jobs.Job{Session: "files", Workspace: true, Code: "mkdir d; echo made >d/made; chmod 755 d/made; ln -s d/made link"}, jobs.OK, "")
	must.Get(u.ForkWorkspace(ctx, "fork", api.Fork{Session: "files"}))
	must.Get(u.PutFixtures(ctx, "mocked", &policy.Fixtures{
		Mocks: []policy.Mock{{Host: "mock.test", Sequence: []policy.Response{{Body: "answer 1"}, {Body: "answer 2"}}}},
	}))
	u.run(jobs.Job{Session: "mocked", Code: callMock}, jobs.OK, "answer 1\n")
	u.submit(jobs.Job{ID: "held", Session: "held", Code: "echo risky"})

	paths := []string{"/v1/sessions/mocked/fixtures", "/v1/sessions/default", "/v1/sessions/files/audit"}
	for _, session := range []string{"files", "fork"} {
		at := "/v1/sessions/" + session
		paths = append(paths, at+"/workspace", at+"/files/large", at+"/files/d/made")
	}
	for job, err := range u.Jobs(ctx, client.Filter{}) {
		must.Do(t, err)
		at := "/v1/jobs/" + url.PathEscape(job.ID)
		if paths = append(paths, at+"/request", at+"/audit"); job.Status.Final() {
			paths = append(paths, at)
		}
		for _, file := range must.Get(u.Get(ctx, job.ID)).Files {
			paths = append(paths, jobs.FileURL(job.ID, file.Path))
		}
	}
	must.Eventually(t, "the cancelled job is charged", func() bool { return must.Get(u.Session(ctx, "default")).Quota["concurrent"].Used == 0 })
	for _, path := range paths {
		s.answers[path] = u.get(path)
	}
	quota := s.answers["/v1/sessions/default"].(map[string]any)
	delete(quota["quota"].(map[string]any), "jobs_per_minute")
	delete(quota["tenant_quota"].(map[string]any), "jobs_per_minute")
	return s
}

// expectWhole asks another server all that the first was asked.
func (s storedWork) expectWhole(u user) {
	for path, then := range s.answers {
		testenv.ExpectWithin(u.t, path+" ", then, u.get(path))
	}
}

// carryOn does new work with what was stored.
func (s storedWork) carryOn(u user) {
	ctx := u.t.Context()
	approver := must.Get(client.New(u.Server(), client.WithToken(upgradeApprover)))
	defer approver.Close()
	must.Get(approver.Approve(ctx, "held", ""))
	u.expect("held", jobs.OK, "risky\n")
	u.run(jobs.Job{Code: "cat", TestSet: s.testSet}, jobs.OK, "a")
	u.run(jobs.Job{Session: "mocked", Code: callMock}, jobs.OK, "answer 2\n")

	// The fork shares all of its content with the workspace that is deleted.
	must.Do(u.t, u.DeleteWorkspace(ctx, "files"))
	const look = "sha256sum <large; cat link; stat -c %a d/made; "
	seen := fmt.Sprintf("%s  -\nmade\n755\n", audit.Digest(s.large))
	u.run(jobs.Job{Session: "fork", Workspace: true, Code: look + "echo more >more"}, jobs.OK, seen)
	u.run(jobs.Job{Session: "fork", Workspace: true, Code: look + "cat more"}, jobs.OK, seen+"more\n")
}
