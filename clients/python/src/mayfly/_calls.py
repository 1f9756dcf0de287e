"""The API's calls, as flows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
import json
import math
import os
import secrets
import time
from urllib.parse import quote, urlencode

from ._decode import Document, T, parsing
from ._errors import APIError, MayflyError, NotFoundError, ProtocolError, QuotaSpentError, UnavailableError, invalid
from ._flow import SILENCE_TIMEOUT, Flow, Server
from ._job import Job, checked_text, encode
from ._result import Result, ResultFile, Workspace, parse_result, parse_workspace

LOOKAHEAD = 4  # times the concurrency is how far map reads past its oldest job, so that one slow job idles no other

JSON = {"Content-Type": "application/json"}
BYTES = {"Content-Type": "application/octet-stream"}
LONG_POLL = 30.0
POLL_INTERVAL = 0.25  # the least between two waits, for a server that cuts them short
_CLEANUP_PATIENCE = 10.0
_ARRIVAL_GRACE = 2.0  # how long an interrupted submission may take to be stored
_FAULTS_OF_ONE_JOB = (400, 403, 409, 413, 422)


class Calls:
    """The calls of a client."""

    def __init__(self, server: Server, session: str | None, policy: str | None) -> None:
        self.server = server
        self.session = session or os.environ.get("MAYFLY_SESSION") or None
        self.policy = policy or os.environ.get("MAYFLY_POLICY") or None

    def prepare(self, job: Job | str) -> Job:
        """Returns job with its defaults, and the id that makes it safe to send again."""
        job = job if isinstance(job, Job) else Job(job)
        session, policy = job.session or self.session, job.policy or self.policy
        return replace(job, id=job.id or new_id(), session=session, policy=policy)

    def submit(self, job: Job | str, wait: float = 0) -> Flow[Result]:
        job = self.prepare(job)
        try:
            return (yield from self._post(job, wait))
        except MayflyError as error:
            error.job_id = job.id
            raise

    def run(self, job: Job | str) -> Flow[Result]:
        job = self.prepare(job)
        try:
            result = yield from self.submit(job, LONG_POLL)
            return result if result.final else (yield from self.wait(result.id, None))
        except MayflyError as error:
            error.job_id = job.id
            raise
        except GeneratorExit:
            raise
        except BaseException as interrupt:
            yield from noting(interrupt, self.withdraw([str(job.id)]))
            raise

    def run_in_map(self, job: Job | str) -> Flow[Result]:
        """Is as `run`, but a refusal that need not hold for the next job becomes this one's result."""
        job = self.prepare(job)
        try:
            return (yield from self.run(job))
        except APIError as error:
            spent = isinstance(error, QuotaSpentError)
            if not spent and error.status not in _FAULTS_OF_ONE_JOB:
                raise
            status, labels = "over_quota" if spent else "invalid", job.labels or {}
            return Result(str(job.id), status, job.session or "", reason=str(error), labels=labels, error=error)

    def get(self, job_id: str, wait: float = 0) -> Flow[Result]:
        return self._result("GET", job_path(job_id), wait)

    def wait(self, job_id: str, timeout: float | None) -> Flow[Result]:
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            asked = time.monotonic()
            result = yield from self.get(job_id, min(LONG_POLL, give_up - asked))
            if result.final:
                return result
            if time.monotonic() >= give_up:
                raise TimeoutError(f"job {job_id} is still {result.status}")
            yield max(0.0, min(asked + POLL_INTERVAL, give_up) - time.monotonic())

    def cancel(self, job_id: str) -> Flow[Result]:
        return self._result("DELETE", job_path(job_id), 0)

    def withdraw(self, job_ids: Iterable[str]) -> Flow[None]:
        """Cancels jobs whose submissions may still be on their way."""
        return self.retract(map(job_path, job_ids))

    def retract(self, paths: Iterable[str]) -> Flow[None]:
        """Deletes things whose creation may still be on its way."""
        give_up = time.monotonic() + _ARRIVAL_GRACE
        for path in paths:
            while not (yield from self._discard(path)) and time.monotonic() < give_up:
                yield POLL_INTERVAL

    def file(self, file: ResultFile) -> Flow[bytes]:
        if file.content is not None:
            return file.content
        # The path is made here, so that no answer can steer the token elsewhere.
        path = segment("path", file.path) if file.path.startswith("/") else _file_path(file.path)
        content = yield from self._content(f"{job_path(file.job_id)}/files/{path}")
        if len(content) != file.size:
            raise ProtocolError(f"file {file.path!r} has {len(content)} bytes, and its result says {file.size}")
        return content

    def ask(
        self,
        method: str,
        path: str,
        parse: Callable[[Document], T],
        body: bytes | None = None,
        silence: float = SILENCE_TIMEOUT,
    ) -> Flow[T]:
        request = self.server.request(method, path, body, JSON if body else None, silence)
        response = yield from self.server.send(request)
        with parsing(f"the answer of {self.server.url}"):
            return parse(response.json())

    def _post(self, job: Job, wait: float) -> Flow[Result]:
        return self._result("POST", "/v1/jobs", wait, encode(job))

    def _result(self, method: str, path: str, wait: float, body: bytes | None = None) -> Flow[Result]:
        query = f"?wait={math.ceil(wait * 1000)}ms" if wait > 0 else ""
        return self.ask(method, path + query, parse_result, body)

    def _content(self, path: str) -> Flow[bytes]:
        return (yield from self.server.send(self.server.request("GET", path))).content

    def _discard(self, path: str) -> Flow[bool]:
        """Deletes something while a caller waits to leave, and returns whether it was there."""
        request = self.server.request("DELETE", path, silence=_CLEANUP_PATIENCE)
        try:
            yield from self.server.send(request, min(self.server.patience, _CLEANUP_PATIENCE))
        except NotFoundError:
            return False
        return True


class SessionCalls(Calls):
    """The calls of a session, which remembers what it has to clean up."""

    def __init__(self, parent: Calls, name: str | None, keep: bool, origin: dict[str, str] | None = None) -> None:
        # The client's own session sets quotas and fixtures, so it is used; but its files are someone else's to delete.
        lent = None if name or origin else parent.session
        self.id = name or lent or new_id()
        super().__init__(parent.server, self.id, parent.policy)
        self._path = session_path(self.id)
        self._keep = keep or lent is not None
        self._named = bool(name)
        self._origin = origin
        self._unfinished: dict[str, None] = {}  # in the order of their submission
        self._open = False

    def fork(self, name: str | None, snapshot: str | None, keep: bool) -> "SessionCalls":
        return SessionCalls(self, name, keep, {"session": self.id} | ({"snapshot": snapshot} if snapshot else {}))

    def enter(self) -> Flow[None]:
        self._open = True
        if not self._origin:
            return
        request = self.server.request("POST", self._path + "/workspace", json.dumps(self._origin).encode(), JSON)
        try:
            yield from self.server.send(request)
        except GeneratorExit:
            raise
        except BaseException as error:
            self._open = False
            if not self._named and not isinstance(error, MayflyError):  # a named one may have had files before
                yield from self.leave(error)
            raise

    def leave(self, error: BaseException | None) -> Flow[None]:
        """Cleans up. A failure to is raised, unless that would hide error."""
        self._open = False
        return noting(error, self._clean()) if error else self._clean()

    def prepare(self, job: Job | str) -> Job:
        job = super().prepare(job)
        if job.session != self.id:
            raise invalid("session", f"is {job.session!r}, in the session {self.id!r}")
        return replace(job, workspace=job.workspace is not False)

    def put_file(self, path: str, content: str | bytes, mode: int | None) -> Flow[None]:
        self._require_open()
        query = ({} if mode is None else {"mode": f"{mode:04o}"}) | ({"policy": self.policy} if self.policy else {})
        route = self._file(path) + (f"?{urlencode(query)}" if query else "")
        body = content.encode() if isinstance(content, str) else content
        yield from self.server.send(self.server.request("PUT", route, body, BYTES))

    def get_file(self, path: str) -> Flow[bytes]:
        return self._content(self._file(path))

    def delete_file(self, path: str) -> Flow[None]:
        yield from self.server.send(self.server.request("DELETE", self._file(path)))

    def workspace(self) -> Flow[Workspace]:
        return self.ask("GET", self._path + "/workspace", parse_workspace)

    def _file(self, path: str) -> str:
        return f"{self._path}/files/{_file_path(path)}"

    def _require_open(self) -> None:
        if not self._open:
            raise RuntimeError("a session takes jobs and files only inside its `with` block")

    def _post(self, job: Job, wait: float) -> Flow[Result]:
        self._require_open()
        post, job_id = super()._post(job, wait), str(job.id)
        known = job_id in self._unfinished
        self._unfinished[job_id] = None
        try:
            return (yield from post)
        except APIError as error:
            if not known and not isinstance(error, UnavailableError):  # nothing was stored, or the id is another job's
                self._unfinished.pop(job_id, None)
            raise

    def _result(self, method: str, path: str, wait: float, body: bytes | None = None) -> Flow[Result]:
        result = yield from super()._result(method, path, wait, body)
        if result.final:
            self._unfinished.pop(result.id, None)
        return result

    def _clean(self) -> Flow[None]:
        # The newest first, or each cancellation would let the next job start.
        unfinished, self._unfinished = list(self._unfinished)[::-1], {}
        try:
            yield from self.withdraw(unfinished)
        except MayflyError as error:
            yield from noting(error, self._delete())
            raise
        yield from self._delete()

    def _delete(self) -> Flow[None]:
        if not self._keep:
            yield from self._discard(self._path + "/workspace")


def noting(error: BaseException, cleanup: Flow[object]) -> Flow[None]:
    """Runs cleanup, whose failure becomes a note on the error that led to it."""
    try:
        yield from cleanup
    except MayflyError as failure:
        error.add_note(f"Mayfly could not clean up: {failure}")


def undone_if_interrupted(flow: Flow[T], undo: Flow[object]) -> Flow[T]:
    """Runs flow, and then undo if the caller was interrupted or cancelled meanwhile."""
    try:
        return (yield from flow)
    except (MayflyError, GeneratorExit):
        raise
    except BaseException as interrupt:
        yield from noting(interrupt, undo)
        raise


def checked_concurrency(concurrency: int) -> int:
    if concurrency < 1:
        raise ValueError(f"concurrency is {concurrency}, and must be at least 1")
    return concurrency


def new_id() -> str:
    return secrets.token_hex(16)


def job_path(job_id: str) -> str:
    return "/v1/jobs/" + segment("id", job_id)


def session_path(session: str) -> str:
    return "/v1/sessions/" + segment("session", session)


def sandbox_path(sandbox_id: str) -> str:
    return "/v1/sandboxes/" + segment("id", sandbox_id)


def segment(field: str, name: str) -> str:
    if name in ("", ".", ".."):  # a URL would lose these, and name something else
        raise invalid(field, f"cannot be {name!r}")
    return quote(checked_text(field, name), safe="")


def _file_path(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or path.startswith("/"):
        raise invalid("path", f"{path!r} must name a file, relative to the workspace and without '..'")
    return "/".join(segment("path", part) for part in parts)
