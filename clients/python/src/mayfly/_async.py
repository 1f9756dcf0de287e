"""The asyncio client. Each method is as the blocking one of its name, with a task's cancellation for an interrupt."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
import ssl
from typing import Self

import httpx

from ._async_io import Jobs, download, drive, finish, follow, paged
from ._async_live import AsyncLiveSandbox, Opening
from ._batch import AsyncSender
from ._calls import LOOKAHEAD, SessionCalls, checked_concurrency, job_path, session_path
from ._fixtures import Fixtures
from ._flow import DEFAULT_PATIENCE, Server, T
from ._job import Isolation, Job, Limits, Test
from ._live import create_sandbox, find_sandbox
from ._pipeline import Update, cancel_all, wait_all, wait_first, watcher
from ._queries import ClientCalls, job_filter, selection
from ._records import (
    AuditEntry, AuditKey, Caller, Delivery, JobSummary, Policy, SandboxInfo, Services, SessionList, SessionQuota, Stats,
    UsageReport, Waited, Worker,
)
from ._result import Result, Workspace


class AsyncClient(Jobs):
    """Is as Client, for the tasks of one event loop."""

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
        self._http = httpx.AsyncClient(**self._calls.server.http_options(tls))
        self._sender = AsyncSender(self._http)
        self._mapped: set[asyncio.Task[Result]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Abandons every unfinished `map`, and closes the connections."""
        async with aclosing(self._http):
            await _abandon(list(self._mapped))
            await _abandon(list(self._sender.tasks))

    async def map(
        self, jobs: Iterable[Job | str] | AsyncIterable[Job | str], concurrency: int = 16
    ) -> AsyncGenerator[Result, None]:
        """Runs at most concurrency jobs at a time, and yields their results in order.

        It reads jobs as it goes. One that is refused has the status `invalid` or `over_quota` and an `error`, and the
        rest go on. A failure of the server or the token is raised. That, a cancellation, or closing the iterator or the
        client cancels the jobs in flight.
        """
        slots = asyncio.Semaphore(checked_concurrency(concurrency))

        async def run(job: Job | str) -> Result:
            async with slots:
                return await drive(self._sender, self._calls.run_in_map(job))

        results: deque[asyncio.Task[Result]] = deque()

        async def oldest() -> Result:
            await asyncio.wait([results[0]])  # a cancellation leaves it to be abandoned with the rest
            return results.popleft().result()

        try:
            async for job in _each(jobs):
                results.append(task := asyncio.create_task(run(job)))
                self._mapped.add(task)
                task.add_done_callback(self._mapped.discard)
                while results and (results[0].done() or len(results) == LOOKAHEAD * concurrency):
                    yield await oldest()
            while results:
                yield await oldest()
        finally:
            await _abandon(results)

    def session(self, name: str | None = None, *, keep: bool = False) -> "AsyncSession":
        """Returns a session to enter. With no name it is a new one, or else the client's own, whose files are kept."""
        return AsyncSession(self._http, SessionCalls(self._calls, name, keep))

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
    ) -> Opening[AsyncLiveSandbox]:
        """Creates a live sandbox, and gives it once it can take a job. Await this, or use `async with` to end it too.

        It pauses after idle seconds without use, and ends after lifetime seconds. The same request under the same id
        gives the same sandbox. A cancellation ends the new sandbox, unless it was given an id.
        """
        creation = create_sandbox(
            self._calls, id, session, policy, idle, lifetime,
            image=image, env=env, limits=limits, labels=labels, isolation=isolation,
            egress=egress, credentials=credentials, record=record,
        )
        return Opening(self._http, creation, AsyncLiveSandbox)

    async def attach(self, sandbox_id: str) -> AsyncLiveSandbox:
        """Returns a live sandbox that exists. It does not wake one that is paused."""
        return AsyncLiveSandbox(self._http, await drive(self._http, find_sandbox(self._calls, sandbox_id)))

    def sandboxes(
        self,
        *,
        session: str | None = None,
        state: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[SandboxInfo]:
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
    ) -> AsyncIterator[JobSummary]:
        """Yields the tenant's jobs that match, the latest to be submitted or to finish first."""
        query = job_filter(session, status, labels, sandbox, denied, since, until)
        return paged(self._http, self._calls.jobs(query, limit))

    async def usage(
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
        return await drive(self._http, self._calls.usage(query, by))

    async def wait_all(self, job_ids: Iterable[str], timeout: float | None = None) -> list[JobSummary]:
        """Returns the jobs in the order in which they finished. TimeoutError leaves them running."""
        return await drive(self._http, wait_all(self._calls, job_ids, timeout))

    async def wait_first(self, job_ids: Iterable[str], timeout: float | None = None) -> Waited:
        """Returns once one of up to 1,000 jobs has finished. TimeoutError leaves them running."""
        return await drive(self._http, wait_first(self._calls, job_ids, timeout))

    def watch(
        self,
        *,
        session: str | None = None,
        labels: Mapping[str, str] | None = None,
        after: str | None = None,
        from_now: bool = False,
    ) -> AsyncGenerator[Update, None]:
        """Yields what happens to the jobs that match, without end. After a lost connection it goes on where it was.

        It starts after an earlier update's cursor, or else from now, or else at the oldest job that is kept.
        """
        return follow(self._http, watcher(self._calls.server, selection(session, labels), after, from_now))

    async def cancel_all(self, *, session: str | None = None, labels: Mapping[str, str] | None = None) -> int:
        """Cancels the unfinished jobs that match, and returns how many. It needs a session or a label."""
        return await drive(self._http, cancel_all(self._calls, selection(session, labels)))

    def export(self, session: str) -> AsyncGenerator[bytes, None]:
        """Yields a session's whole trail, as a file that `mayfly audit --verify --trail` checks."""
        server = self._calls.server
        return download(self._http, server, server.request("GET", session_path(session) + "/export"))

    def session_audit(self, session: str) -> AsyncIterator[AuditEntry]:
        """Yields the audit events of a session's jobs, oldest first."""
        return paged(self._http, self._calls.audit(session_path(session)))

    async def request(self, job_id: str) -> Job:
        """Returns a job as the server accepted it."""
        return await drive(self._http, self._calls.request(job_id))

    async def delivery(self, job_id: str) -> Delivery:
        """Returns what has become of a job's callback."""
        return await drive(self._http, self._calls.delivery(job_id))

    async def approve(self, job_id: str, reason: str = "", *, snapshot: str | None = None) -> Result:
        """Lets a held job run, with an approver's token. One that is not held is a ConflictError.

        So is one whose workspace is not the snapshot that the approver saw, or with none named, has changed since the
        job was submitted.
        """
        return await drive(self._http, self._calls.decide(job_id, "approve", reason, snapshot))

    async def reject(self, job_id: str, reason: str = "") -> Result:
        """Is as `approve`, but ends the job as blocked. Its submitter sees the reason."""
        return await drive(self._http, self._calls.decide(job_id, "reject", reason))

    async def put_tests(self, tests: Sequence[Test]) -> str:
        """Stores test cases, and returns the id that a job's `test_set` takes."""
        return await drive(self._http, self._calls.put_tests(tests))

    async def put_fixtures(self, session: str, fixtures: Fixtures) -> str:
        """Gives fixtures to a session's later jobs, in place of any that it had, and returns their digest."""
        return await drive(self._http, self._calls.put_fixtures(session, fixtures))

    async def fixtures(self, session: str) -> Fixtures:
        """Returns a session's fixtures. Having none is a NotFoundError."""
        return await drive(self._http, self._calls.fixtures(session_path(session)))

    async def job_fixtures(self, job_id: str) -> Fixtures:
        """Returns the fixtures that a job was given. Having none is a NotFoundError."""
        return await drive(self._http, self._calls.fixtures(job_path(job_id)))

    async def delete_fixtures(self, session: str) -> None:
        """Removes a session's fixtures, if it has any."""
        await drive(self._http, self._calls.delete_fixtures(session))

    async def audit(self, job_id: str) -> list[AuditEntry]:
        """Returns a job's audit trail, oldest first."""
        return await drive(self._http, self._calls.audit(job_path(job_id)).whole())

    async def audit_keys(self) -> list[AuditKey]:
        """Returns the keys that the server says its trails are signed with."""
        return await drive(self._http, self._calls.audit_keys())

    async def quota(self, session: str) -> SessionQuota:
        """Returns how much of its quota a session has used and has left."""
        return await drive(self._http, self._calls.quota(session))

    async def sessions(self, limit: int | None = None) -> SessionList:
        """Returns the sessions that have a job within the retention, the latest to be active first."""
        return await drive(self._http, self._calls.sessions(limit))

    async def stats(self, window: float | None = None) -> Stats:
        """Returns the tenant's work over the last window seconds: from 60 to 86,400, and 900 by default."""
        return await drive(self._http, self._calls.stats(window))

    async def caller(self) -> Caller:
        """Returns the token's name and tenant, and whether it can approve."""
        return await drive(self._http, self._calls.caller())

    async def policy(self, name: str | None = None, session: str | None = None) -> Policy:
        """Returns what a job can do under a policy, with a session's mocks. Both default to the client's."""
        return await drive(self._http, self._calls.describe_policy(name, session))

    async def workers(self) -> list[Worker]:
        """Returns the live workers, by name."""
        return await drive(self._http, self._calls.workers())

    async def services(self) -> Services:
        """Returns whether the server reaches its queue and its quota store."""
        return await drive(self._http, self._calls.services())

    async def ready(self) -> None:
        """Raises unless the server can accept a job now. It asks once."""
        await drive(self._http, self._calls.ready())


class AsyncSession(Jobs):
    """Is as Session. Cancelling its task, even again, does not cut its cleanup short."""

    _calls: SessionCalls

    def __init__(self, http: httpx.AsyncClient, calls: SessionCalls) -> None:
        self._http, self._calls = http, calls
        self.id = calls.id

    async def __aenter__(self) -> Self:
        await drive(self._http, self._calls.enter())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await finish(drive(self._http, self._calls.leave(error)))

    async def put_file(self, path: str, content: str | bytes, *, mode: int | None = None) -> None:
        """Writes a file, and the folders that lead to it."""
        await drive(self._http, self._calls.put_file(path, content, mode))

    async def get_file(self, path: str) -> bytes:
        """Returns a file's content."""
        return await drive(self._http, self._calls.get_file(path))

    async def delete_file(self, path: str) -> None:
        """Removes a file, a link or a whole folder, if it is there."""
        await drive(self._http, self._calls.delete_file(path))

    async def workspace(self) -> Workspace:
        """Returns the files, folders and links, by path."""
        return await drive(self._http, self._calls.workspace())

    def fork(self, name: str | None = None, *, snapshot: str | None = None, keep: bool = False) -> "AsyncSession":
        """Returns a session that, when entered, starts from this one's files or from an earlier snapshot of them."""
        return AsyncSession(self._http, self._calls.fork(name, snapshot, keep))


async def _abandon(tasks: Iterable[asyncio.Task[T]]) -> None:
    async def ended() -> None:
        await asyncio.gather(*tasks, return_exceptions=True)

    for task in tasks:
        task.cancel()
    await finish(ended())


async def _each(items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
