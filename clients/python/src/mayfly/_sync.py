"""The blocking client."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from datetime import datetime
import ssl
import threading
import time
from typing import Self

import httpx

from ._batch import Sender
from ._calls import LOOKAHEAD, Calls, SessionCalls, checked_concurrency, job_path, session_path
from ._errors import MayflyError
from ._fixtures import Fixtures
from ._flow import DEFAULT_PATIENCE, Server
from ._job import Isolation, Job, Limits, Test
from ._live import create_sandbox, find_sandbox
from ._pipeline import Update, cancel_all, wait_all, wait_first, watcher
from ._queries import ClientCalls, job_filter, selection
from ._records import (
    AuditEntry, AuditKey, Caller, Delivery, JobSummary, Policy, SandboxInfo, Services, SessionList, SessionQuota, Stats,
    UsageReport, Waited, Worker,
)
from ._result import Result, Workspace
from ._sync_io import Jobs, download, drive, follow, paged
from ._sync_live import LiveSandbox


class Client(Jobs):
    """A client of one server, which threads may share.

    server, token, session and policy default to MAYFLY_SERVER, MAYFLY_TOKEN, MAYFLY_SESSION and MAYFLY_POLICY. The
    last two apply to jobs that name none. patience is how many seconds a request is retried after its first failure.
    """

    _calls: ClientCalls

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        session: str | None = None,
        policy: str | None = None,
        patience: float = DEFAULT_PATIENCE,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._calls = ClientCalls(Server(server, token, patience), session, policy)
        self.server = self._calls.server.url
        self._http = httpx.Client(**self._calls.server.http_options(tls))
        self._windows: set[_Window] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Abandons every unfinished `map`, and closes the connections."""
        with closing(self._http):
            for window in list(self._windows):
                window.close()

    def map(self, jobs: Iterable[Job | str], concurrency: int = 16) -> Generator[Result, None, None]:
        """Runs at most concurrency jobs at a time, and yields their results in order.

        It reads jobs as it goes. One that is refused has the status `invalid` or `over_quota` and an `error`, and the
        rest go on. A failure of the server or the token is raised. That, an interrupt, or closing the iterator or the
        client cancels the jobs in flight.
        """
        window = _Window(self._http, self._calls, checked_concurrency(concurrency))
        self._windows.add(window)
        try:
            results: deque[Future[Result]] = deque()
            for job in jobs:
                results.append(window.start(job))
                while results and (results[0].done() or len(results) == LOOKAHEAD * concurrency):
                    yield results.popleft().result()
            while results:
                yield results.popleft().result()
        finally:
            window.close()
            self._windows.discard(window)

    def session(self, name: str | None = None, *, keep: bool = False) -> "Session":
        """Returns a session to enter. With no name it is a new one, or else the client's own, whose files are kept."""
        return Session(self._http, SessionCalls(self._calls, name, keep))

    def sandbox(
        self,
        image: str | None = None,
        *,
        env: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        idle: float | None = None,
        lifetime: float | None = None,
        labels: Mapping[str, str] | None = None,
        session: str | None = None,
        policy: str | None = None,
        isolation: Isolation | None = None,
        egress: Sequence[str] | None = None,
        credentials: Sequence[str] | None = None,
        record: bool | None = None,
        id: str | None = None,
    ) -> LiveSandbox:
        """Creates a live sandbox, and returns it once it can take a job. Leaving its `with` block ends it.

        It pauses after idle seconds without use, and ends after lifetime seconds. The same request under the same id
        gives the same sandbox. An interrupt ends the new sandbox, unless it was given an id.
        """
        creation = create_sandbox(
            self._calls, id, session, policy, idle, lifetime,
            image=image, env=env, limits=limits, labels=labels, isolation=isolation,
            egress=egress, credentials=credentials, record=record,
        )
        return LiveSandbox(self._http, drive(self._http, creation))

    def attach(self, sandbox_id: str) -> LiveSandbox:
        """Returns a live sandbox that exists. It does not wake one that is paused."""
        return LiveSandbox(self._http, drive(self._http, find_sandbox(self._calls, sandbox_id)))

    def sandboxes(
        self,
        *,
        session: str | None = None,
        state: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
    ) -> Iterator[SandboxInfo]:
        """Yields the tenant's live sandboxes that match, the newest first."""
        return paged(self._http, self._calls.sandboxes(session, state, labels, limit))

    def jobs(
        self,
        *,
        session: str | None = None,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        sandbox: str | None = None,
        denied: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[JobSummary]:
        """Yields the tenant's jobs that match, the latest to be submitted or to finish first."""
        query = job_filter(session, status, labels, sandbox, denied, since, until)
        return paged(self._http, self._calls.jobs(query, limit))

    def usage(
        self,
        by: str | None = None,
        *,
        session: str | None = None,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        sandbox: str | None = None,
        denied: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> UsageReport:
        """Adds up the jobs that match, in all and by "session" or by "label:NAME"."""
        query = job_filter(session, status, labels, sandbox, denied, since, until)
        return drive(self._http, self._calls.usage(query, by))

    def wait_all(self, job_ids: Iterable[str], timeout: float | None = None) -> list[JobSummary]:
        """Returns the jobs in the order in which they finished. TimeoutError leaves them running."""
        return drive(self._http, wait_all(self._calls, job_ids, timeout))

    def wait_first(self, job_ids: Iterable[str], timeout: float | None = None) -> Waited:
        """Returns once one of up to 1,000 jobs has finished. TimeoutError leaves them running."""
        return drive(self._http, wait_first(self._calls, job_ids, timeout))

    def watch(
        self,
        *,
        session: str | None = None,
        labels: Mapping[str, str] | None = None,
        after: str | None = None,
        from_now: bool = False,
    ) -> Generator[Update, None, None]:
        """Yields what happens to the jobs that match, without end. After a lost connection it goes on where it was.

        It starts after an earlier update's cursor, or else from now, or else at the oldest job that is kept.
        """
        return follow(self._http, watcher(self._calls.server, selection(session, labels), after, from_now))

    def cancel_all(self, *, session: str | None = None, labels: Mapping[str, str] | None = None) -> int:
        """Cancels the unfinished jobs that match, and returns how many. It needs a session or a label."""
        return drive(self._http, cancel_all(self._calls, selection(session, labels)))

    def export(self, session: str) -> Generator[bytes, None, None]:
        """Yields a session's whole trail, as a file that `mayfly audit --verify --trail` checks."""
        server = self._calls.server
        return download(self._http, server, server.request("GET", session_path(session) + "/export"))

    def session_audit(self, session: str) -> Iterator[AuditEntry]:
        """Yields the audit events of a session's jobs, oldest first."""
        return paged(self._http, self._calls.audit(session_path(session)))

    def request(self, job_id: str) -> Job:
        """Returns a job as the server accepted it."""
        return drive(self._http, self._calls.request(job_id))

    def delivery(self, job_id: str) -> Delivery:
        """Returns what has become of a job's callback."""
        return drive(self._http, self._calls.delivery(job_id))

    def approve(self, job_id: str, reason: str = "", *, snapshot: str | None = None) -> Result:
        """Lets a held job run, with an approver's token. One that is not held is a ConflictError.

        So is one whose workspace is not the snapshot that the approver saw, or with none named, has changed since the
        job was submitted.
        """
        return drive(self._http, self._calls.decide(job_id, "approve", reason, snapshot))

    def reject(self, job_id: str, reason: str = "") -> Result:
        """Is as `approve`, but ends the job as blocked. Its submitter sees the reason."""
        return drive(self._http, self._calls.decide(job_id, "reject", reason))

    def put_tests(self, tests: Sequence[Test]) -> str:
        """Stores test cases, and returns the id that a job's `test_set` takes."""
        return drive(self._http, self._calls.put_tests(tests))

    def put_fixtures(self, session: str, fixtures: Fixtures) -> str:
        """Gives fixtures to a session's later jobs, in place of any that it had, and returns their digest."""
        return drive(self._http, self._calls.put_fixtures(session, fixtures))

    def fixtures(self, session: str) -> Fixtures:
        """Returns a session's fixtures. Having none is a NotFoundError."""
        return drive(self._http, self._calls.fixtures(session_path(session)))

    def job_fixtures(self, job_id: str) -> Fixtures:
        """Returns the fixtures that a job was given. Having none is a NotFoundError."""
        return drive(self._http, self._calls.fixtures(job_path(job_id)))

    def delete_fixtures(self, session: str) -> None:
        """Removes a session's fixtures, if it has any."""
        drive(self._http, self._calls.delete_fixtures(session))

    def audit(self, job_id: str) -> list[AuditEntry]:
        """Returns a job's audit trail, oldest first."""
        return drive(self._http, self._calls.audit(job_path(job_id)).whole())

    def audit_keys(self) -> list[AuditKey]:
        """Returns the keys that the server says its trails are signed with."""
        return drive(self._http, self._calls.audit_keys())

    def quota(self, session: str) -> SessionQuota:
        """Returns how much of its quota a session has used and has left."""
        return drive(self._http, self._calls.quota(session))

    def sessions(self, limit: int | None = None) -> SessionList:
        """Returns the sessions that have a job within the retention, the latest to be active first."""
        return drive(self._http, self._calls.sessions(limit))

    def stats(self, window: float | None = None) -> Stats:
        """Returns the tenant's work over the last window seconds: from 60 to 86,400, and 900 by default."""
        return drive(self._http, self._calls.stats(window))

    def caller(self) -> Caller:
        """Returns the token's name and tenant, and whether it can approve."""
        return drive(self._http, self._calls.caller())

    def policy(self, name: str | None = None, session: str | None = None) -> Policy:
        """Returns what a job can do under a policy, with a session's mocks. Both default to the client's."""
        return drive(self._http, self._calls.describe_policy(name, session))

    def workers(self) -> list[Worker]:
        """Returns the live workers, by name."""
        return drive(self._http, self._calls.workers())

    def services(self) -> Services:
        """Returns whether the server reaches its queue and its quota store."""
        return drive(self._http, self._calls.services())

    def ready(self) -> None:
        """Raises unless the server can accept a job now. It asks once."""
        drive(self._http, self._calls.ready())


class Session(Jobs):
    """Jobs that share a workspace, and run in the order of their submission.

    However its `with` block is left, it cancels its unfinished jobs and, unless told to keep it, deletes its workspace.
    """

    _calls: SessionCalls

    def __init__(self, http: httpx.Client, calls: SessionCalls) -> None:
        self._http, self._calls = http, calls
        self.id = calls.id

    def __enter__(self) -> Self:
        drive(self._http, self._calls.enter())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        drive(self._http, self._calls.leave(error))

    def put_file(self, path: str, content: str | bytes, *, mode: int | None = None) -> None:
        """Writes a file, and the folders that lead to it."""
        drive(self._http, self._calls.put_file(path, content, mode))

    def get_file(self, path: str) -> bytes:
        """Returns a file's content."""
        return drive(self._http, self._calls.get_file(path))

    def delete_file(self, path: str) -> None:
        """Removes a file, a link or a whole folder, if it is there."""
        drive(self._http, self._calls.delete_file(path))

    def workspace(self) -> Workspace:
        """Returns the files, folders and links, by path."""
        return drive(self._http, self._calls.workspace())

    def fork(self, name: str | None = None, *, snapshot: str | None = None, keep: bool = False) -> "Session":
        """Returns a session that, when entered, starts from this one's files or from an earlier snapshot of them."""
        return Session(self._http, self._calls.fork(name, snapshot, keep))


class _Window:
    """The threads of one map."""

    def __init__(self, http: httpx.Client, calls: Calls, concurrency: int) -> None:
        self._http, self._calls = http, calls
        self._threads = ThreadPoolExecutor(concurrency, "mayfly")
        self._sender = Sender(http, concurrency)
        self._closed = threading.Event()
        self._lock = threading.Lock()  # no job joins _running once _closed is set
        self._running: list[str] = []

    def start(self, job: Job | str) -> Future[Result]:
        context, prepared = copy_context(), self._calls.prepare(job)  # the context holds the caller's trace
        return self._threads.submit(lambda: context.run(self._run, prepared))

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            running, self._running = self._running, []
        # A thread cannot be interrupted in a request, but the end of its job ends its wait.
        with suppress(MayflyError):
            drive(self._sender, self._calls.withdraw(running))
        self._threads.shutdown(cancel_futures=True)
        self._sender.close()

    def _run(self, job: Job) -> Result:
        with self._lock:
            if self._closed.is_set():
                raise CancelledError
            self._running.append(str(job.id))
        interrupted = False

        def pause(seconds: float) -> None:
            nonlocal interrupted
            if interrupted:  # the job is being withdrawn
                time.sleep(seconds)
            elif interrupted := self._closed.wait(seconds):
                raise CancelledError

        try:
            return drive(self._sender, self._calls.run_in_map(job), pause)
        finally:
            with self._lock, suppress(ValueError):
                self._running.remove(str(job.id))
