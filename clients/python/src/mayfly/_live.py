"""The calls of a live sandbox and of the jobs that run in it, as flows."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
import math
import os
import posixpath
import shlex
from urllib.parse import quote

import httpx

from ._calls import BYTES, JSON, Calls, job_path, new_id, noting, sandbox_path, undone_if_interrupted
from ._decode import Document, decode
from ._errors import ConflictError, MayflyError, NotFoundError, ProtocolError, invalid
from ._flow import Flow
from ._job import Job, Limits, Terminal, checked_text, encode_members
from ._queries import Pages, with_query
from ._records import AuditEntry, Ports, SandboxInfo
from ._result import Result, SandboxEntry

WORKSPACE = "/workspace"

Command = str | Sequence[str]
Content = str | bytes | os.PathLike[str]

_START_TIMEOUT = 1800.0  # a request may wait for a sandbox to start: for a turn in the queue, and for its image
_INLINE_INPUT = 4 << 20  # more input than this follows its job, in pieces
_PIECE = 1 << 20


def create_sandbox(
    client: Calls,
    sandbox_id: str | None,
    session: str | None,
    policy: str | None,
    idle: float | None,
    lifetime: float | None,
    **members: object,
) -> Flow["SandboxCalls"]:
    name = sandbox_id or new_id()  # so that a retry finds the first try's sandbox
    members |= {"id": name, "session": session or client.session, "policy": policy or client.policy}
    body = encode_members(members | _times(idle, lifetime))
    creation = client.ask("POST", "/v1/sandboxes", _parse_info, body, _START_TIMEOUT)
    if not sandbox_id:  # a named one may have been there before
        creation = undone_if_interrupted(creation, client.retract([sandbox_path(name)]))
    return SandboxCalls(client, (yield from creation))


def find_sandbox(client: Calls, sandbox_id: str) -> Flow["SandboxCalls"]:
    return SandboxCalls(client, (yield from client.ask("GET", sandbox_path(sandbox_id), _parse_info)))


def command_job(
    command: Command | Job, env: Mapping[str, str] | None, user: str | None, cwd: str | None, timeout: float | None
) -> Job:
    """The command goes in the job's code, which is what guardrails read and the trail shows."""
    if isinstance(command, Job):
        if (env, user, cwd, timeout) != (None, None, None, None):
            raise invalid("command", "is a Job, which has its own env, user, cwd and limits")
        return command
    if not isinstance(command, str):
        if not command:
            raise invalid("command", "is empty")
        command = "exec " + shlex.join(command)
    if "\0" in command:
        raise invalid("command", "has an embedded null byte")
    return Job(command, language="bash", env=env, user=user, cwd=cwd, limits=_timeout(timeout))


def cell_job(code: str, language: str, context: str | None, timeout: float | None) -> Job:
    return Job(code, language=language, cell=True, context=context, limits=_timeout(timeout))


class SandboxCalls(Calls):
    """The calls of one live sandbox. `info` is how it stood in the latest answer."""

    def __init__(self, parent: Calls, info: SandboxInfo) -> None:
        super().__init__(parent.server, info.session, info.policy)
        self.info = info
        self._path = sandbox_path(info.id)

    def prepare(self, job: Job | str) -> Job:
        job = super().prepare(job)
        if job.sandbox not in (None, self.info.id):
            raise invalid("sandbox", f"is {job.sandbox!r}, in the sandbox {self.info.id!r}")
        return replace(job, sandbox=self.info.id)

    def run(self, job: Job | str) -> Flow[Result]:
        job = self.prepare(job)
        if job.stdin is None or len(job.stdin) <= _INLINE_INPUT:
            return super().run(job)
        return undone_if_interrupted(self._run_with_input(job, job.stdin), self.withdraw([str(job.id)]))

    def start(self, job: Job, terminal: Terminal | None) -> Flow[str]:
        """Submits a job that takes input, and by default lasts as long as its policy allows. It returns the id."""
        limits = job.limits or Limits()
        limits = replace(
            limits,
            timeout_ms=limits.timeout_ms or self.info.ceilings.timeout_ms,
            output_bytes=limits.output_bytes or self.info.ceilings.output_bytes,
        )
        job = self.prepare(replace(job, limits=limits, interactive=True, terminal=terminal or job.terminal))
        return (yield from undone_if_interrupted(self.submit(job), self.withdraw([str(job.id)]))).id

    def send_input(self, job_id: str, data: str | bytes) -> Flow[None]:
        data = _bytes("stdin", data)
        for start in range(0, len(data), _PIECE):
            yield from self._control(job_id, "input", data[start:start + _PIECE], BYTES, patience=0)

    def close_input(self, job_id: str) -> Flow[None]:
        return self._control(job_id, "input?close=true", b"", BYTES)

    def signal(self, job_id: str, name: str) -> Flow[None]:
        return self._control(job_id, "signal", encode_members({"signal": name}), JSON, patience=0)

    def resize(self, job_id: str, cols: int, rows: int) -> Flow[None]:
        return self._control(job_id, "resize", encode_members({"cols": cols, "rows": rows}), JSON)

    def refresh(self) -> Flow[SandboxInfo]:
        return self._change("GET")

    def update(self, idle: float | None, lifetime: float | None) -> Flow[SandboxInfo]:
        return self._change("PATCH", body=encode_members(_times(idle, lifetime)))

    def pause(self) -> Flow[SandboxInfo]:
        return self._change("POST", "/pause")

    def resume(self) -> Flow[SandboxInfo]:
        return self._change("POST", "/resume")

    def end(self) -> Flow[SandboxInfo]:
        return self._change("DELETE")

    def fork(self, count: int) -> Flow[list["SandboxCalls"]]:
        if count < 1:
            raise invalid("count", f"is {count}, and must be at least 1")
        body = encode_members({"count": count, "id": new_id()})  # the id makes a retry return the same copies
        copies = yield from self.ask(
            "POST", self._path + "/fork", lambda made: list(map(_parse_info, made["sandboxes"])), body, _START_TIMEOUT
        )
        return [SandboxCalls(self, copy) for copy in copies]

    def leave(self, error: BaseException | None) -> Flow[object]:
        """Ends the sandbox while a caller waits to leave. A failure to is raised, unless that would hide error."""
        return noting(error, self._discard(self._path)) if error else self._discard(self._path)

    def audit(self) -> Flow[list[AuditEntry]]:
        return Pages(self, self._path + "/audit", "events", AuditEntry).whole()

    def ports(self) -> Flow[Ports]:
        return self.ask("GET", self._path + "/ports", lambda document: decode(Ports, document))

    def archive_request(self) -> httpx.Request:
        return self.server.request("GET", self._path + "/archive")

    def file_request(self, method: str, path: str, user: str | None) -> httpx.Request:
        return self.server.request(method, self._route("files", path, user), silence=_START_TIMEOUT)

    def get_file(self, path: str, user: str | None) -> Flow[bytes]:
        return (yield from self.server.send(self.file_request("GET", path, user))).content

    def delete_file(self, path: str, user: str | None) -> Flow[None]:
        try:
            yield from self.server.send(self.file_request("DELETE", path, user))
        except NotFoundError as error:
            if "path" not in error.fields:
                raise

    def make_folder(self, path: str, user: str | None) -> Flow[None]:
        try:
            yield from self._put_entry(path, user, {"type": "dir"})
        except ConflictError as error:
            if "path" not in error.fields or (yield from self.stat(path, user)).type != "dir":
                raise

    def rename(self, path: str, to: str, user: str | None) -> Flow[None]:
        return self._put_entry(to, user, {"from": _absolute(path)}, patience=0)

    def put_file(self, path: str, content: Content, mode: int | None, user: str | None) -> Flow[None]:
        route = self._route("files", path, user, mode=None if mode is None else f"{mode:04o}")
        if isinstance(content, os.PathLike):
            request = self.server.request("PUT", route, None, BYTES, _START_TIMEOUT)
            _LocalFile(content).attach(request)
        else:
            request = self.server.request("PUT", route, _bytes("content", content), BYTES, _START_TIMEOUT)
        yield from self.server.send(request)

    def entries(self, path: str, depth: int, user: str | None) -> Flow[list[SandboxEntry]]:
        route = self._route("entries", path, user, depth=str(depth))
        return self.ask("GET", route, _parse_entries, silence=_START_TIMEOUT)

    def stat(self, path: str, user: str | None) -> Flow[SandboxEntry]:
        entries = yield from self.entries(path, 0, user)
        if len(entries) != 1:
            raise ProtocolError(f"{self.server.url} has {len(entries)} entries for the one path {path!r}")
        return entries[0]

    def _run_with_input(self, job: Job, stdin: str | bytes) -> Flow[Result]:
        job_id = (yield from self.submit(replace(job, stdin=None, interactive=True))).id
        try:
            with suppress(ConflictError):  # a program need not read all of its input
                yield from self.send_input(job_id, stdin)
                yield from self.close_input(job_id)
        except MayflyError as error:
            error.job_id = job_id
            yield from noting(error, self.withdraw([job_id]))
            raise
        return (yield from self.wait(job_id, None))

    def _control(
        self, job_id: str, verb: str, body: bytes, headers: Mapping[str, str], patience: float | None = None
    ) -> Flow[None]:
        request = self.server.request("POST", f"{job_path(job_id)}/{verb}", body, headers, _START_TIMEOUT)
        yield from self.server.send(request, patience)

    def _put_entry(
        self, path: str, user: str | None, entry: Mapping[str, str], patience: float | None = None
    ) -> Flow[None]:
        route, body = self._route("entries", path, user), encode_members(entry)
        yield from self.server.send(self.server.request("PUT", route, body, JSON, _START_TIMEOUT), patience)

    def _change(self, method: str, part: str = "", body: bytes | None = None) -> Flow[SandboxInfo]:
        self.info = yield from self.ask(method, self._path + part, _parse_info, body, _START_TIMEOUT)
        return self.info

    def _route(self, collection: str, path: str, user: str | None, **query: str | None) -> str:
        return with_query(f"{self._path}/{collection}{quote(_absolute(path))}", [("user", user), *query.items()])


class _LocalFile(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A body that either client can send, and that is read from its start at each try."""

    def __init__(self, path: os.PathLike[str]) -> None:
        self._path = path
        with open(path, "rb") as file:  # fail before the file in the sandbox is touched
            if not file.seekable():
                raise invalid("content", f"{os.fspath(path)!r} is not a regular file")

    def attach(self, request: httpx.Request) -> None:
        request.stream = self
        del request.headers["Content-Length"]
        request.headers["Transfer-Encoding"] = "chunked"

    def __iter__(self) -> Iterator[bytes]:
        with open(self._path, "rb") as file:
            while piece := file.read(_PIECE):
                yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self:
            yield piece


def _absolute(path: str) -> str:
    if not path:
        raise invalid("path", "is empty")
    return "/" + posixpath.normpath(posixpath.join(WORKSPACE, checked_text("path", path))).lstrip("/")


def _parse_info(document: Document) -> SandboxInfo:
    return decode(SandboxInfo, document)


def _parse_entries(document: Document) -> list[SandboxEntry]:
    return [decode(SandboxEntry, entry, mode=int(entry["mode"], 8)) for entry in document["entries"] or ()]


def _bytes(field: str, data: str | bytes) -> bytes:
    return checked_text(field, data).encode() if isinstance(data, str) else data


def _times(idle: float | None, lifetime: float | None) -> dict[str, object]:
    return {"idle_ms": _milliseconds("idle", idle), "lifetime_ms": _milliseconds("lifetime", lifetime)}


def _timeout(seconds: float | None) -> Limits | None:
    return None if seconds is None else Limits(timeout_ms=_milliseconds("timeout", seconds))


def _milliseconds(field: str, seconds: float | None) -> int | None:
    if seconds is not None and not 0 < seconds < math.inf:  # zero would mean the default
        raise invalid(field, f"is {seconds}, and must be a number of seconds above zero")
    return None if seconds is None else math.ceil(seconds * 1000)
