"""What comes back. Members that a newer server adds are ignored, and kept in a result's `raw`."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
import json
from typing import Literal

from ._decode import Document, decode
from ._errors import APIError


@dataclass(frozen=True)
class Usage:
    queued_ms: int = 0
    wall_ms: int = 0
    cpu_ms: int = 0
    memory_peak_bytes: int = 0


@dataclass(frozen=True)
class Sandbox:
    """Where a job ran. An `emulated` CPU is no security boundary, whatever `isolation` says.

    Jobs that shared a kernel of the gvisor backend have the same `kernel`.
    """

    id: str = ""
    worker: str = ""
    backend: str = ""
    runtime: str = ""
    isolation: str = ""
    emulated: bool = False
    image: str = ""
    warm: bool = False
    kernel: str = ""


@dataclass(frozen=True)
class ResultFile:
    """A file that a job made. `content` is None for a large one; a client's `file` gets either kind."""

    job_id: str
    path: str
    media_type: str = ""
    size: int = 0
    content: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Omission:
    """A file that a result leaves out."""

    path: str
    size: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Step:
    """How one run of the compiler or of the program ended."""

    status: str
    exit_code: int | None = None
    signal: str | None = None
    reason: str = ""
    stdout: str = ""
    stderr: str = ""
    usage: Usage = Usage()


@dataclass(frozen=True, kw_only=True)
class TestResult(Step):
    __test__ = False  # or pytest collects it from every module that imports it

    passed: bool
    name: str = ""
    message: str = ""  # from the job's checker or interactor


@dataclass(frozen=True)
class CheckerResult:
    """How a job's checker or interactor fared. `failure` and `message` go with the status `checker_error`."""

    image: str = ""
    compile: Step | None = None
    usage: Usage = Usage()
    failure: Step | None = None
    message: str = ""


@dataclass(frozen=True)
class HostTraffic:
    host: str
    port: int = 0
    decision: str = ""
    reason: str = ""
    calls: int = 0


@dataclass(frozen=True)
class Traffic:
    """The sum of a job's calls through the proxy."""

    allowed: int = 0
    denied: int = 0
    mocked: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    exhausted: str = ""
    hosts: tuple[HostTraffic, ...] = ()


@dataclass(frozen=True)
class Saved:
    """What became of a session's files. Unless `saved`, it keeps what it had, and `reason` says why."""

    saved: bool
    reason: str = ""
    snapshot: str = ""
    base: str = ""
    bytes: int = 0
    entries: int = 0
    omitted: tuple[Omission, ...] = ()


@dataclass(frozen=True)
class CellException:
    """What a cell raised."""

    name: str
    message: str = ""
    traceback: str = ""


@dataclass(frozen=True)
class Result:
    """What is known of a job so far."""

    id: str
    status: str
    session: str = ""
    exit_code: int | None = None
    signal: str | None = None
    reason: str = ""
    stdout: str = ""
    stderr: str = ""
    stdout_truncated: bool = False
    stderr_truncated: bool = False
    files: tuple[ResultFile, ...] = ()
    files_omitted: tuple[Omission, ...] = ()
    workspace: Saved | None = None
    passed: bool | None = None
    tests: tuple[TestResult, ...] = ()
    usage: Usage = Usage()
    compile: Step | None = None
    network: Traffic | None = None
    sandbox: Sandbox | None = None
    unenforced: tuple[str, ...] = ()  # the limits to which the worker could not hold it
    attempts: int = 0
    trace_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    abridged: bool = False  # a webhook had no room for the output, files and cases, which `get` returns
    raw: Document = field(default_factory=dict, repr=False, compare=False)
    error: APIError | None = field(default=None, repr=False, compare=False)  # why a job of a `map` was refused
    checker: CheckerResult | None = None
    value: str | None = None  # of a cell's last expression
    displays: tuple[Mapping[str, str], ...] = ()  # what a cell showed, by media type; binary content is in base64
    exception: CellException | None = None

    @property
    def final(self) -> bool:
        return self.status not in ("queued", "held", "running")

    @property
    def ok(self) -> bool:
        """Whether the program exited with 0. For a job with tests, see `passed`."""
        return self.status == "ok"

    @property
    def stdout_bytes(self) -> bytes:
        """Standard output exactly as it was written."""
        return _exact(self.stdout, self.raw.get("stdout_base64"))

    @property
    def stderr_bytes(self) -> bytes:
        """Standard error exactly as it was written."""
        return _exact(self.stderr, self.raw.get("stderr_base64"))


@dataclass(frozen=True)
class Progress:
    """Where an unfinished job stands. `retry` means that it has started again: discard the output so far."""

    status: str
    reason: str = ""
    attempts: int = 0
    retry: bool = False


@dataclass(frozen=True)
class Output:
    """The next piece of a stream, as text and exactly as it was written."""

    stream: Literal["stdout", "stderr"]
    text: str
    data: bytes = field(repr=False)


Event = Progress | Output | Result


@dataclass(frozen=True)
class Entry:
    """A member of a workspace. `type` is file, dir or link, and `mode` holds the permissions."""

    path: str
    type: str
    size: int = 0
    mode: int = 0
    target: str = ""


@dataclass(frozen=True)
class Workspace:
    """A session's files, by path. One that has none has no `snapshot`."""

    snapshot: str = ""
    bytes: int = 0
    expires: datetime | None = None
    entries: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class SandboxEntry:
    """A file of a live sandbox, by absolute path. `type` is file, dir, link or other."""

    path: str
    type: str
    modified: datetime
    size: int = 0
    mode: int = 0
    target: str = ""
    owner: str = ""
    group: str = ""


def parse_result(document: Document) -> Result:
    files = tuple(_file(document["id"], file) for file in document.get("files") or ())
    return decode(Result, document, files=files, raw=document, error=None)


def parse_event(name: str, data: str) -> Event | None:
    """Returns None for an event that only a newer server sends."""
    if name == "status":
        return decode(Progress, json.loads(data))
    if name in ("stdout", "stderr"):
        piece = json.loads(data)
        exact = _exact(piece["text"], piece.get("base64"))
        return Output("stdout" if name == "stdout" else "stderr", piece["text"], exact)
    return parse_result(json.loads(data)) if name == "result" else None


def parse_workspace(document: Document) -> Workspace:
    entries = tuple(decode(Entry, entry, mode=int(entry["mode"], 8)) for entry in document["entries"] or ())
    return decode(Workspace, document, entries=entries)


def _file(job_id: str, file: Document) -> ResultFile:
    content = None if file.get("url") else _exact("", file.get("content_base64"))
    return decode(ResultFile, file, job_id=job_id, content=content)


def _exact(text: str, encoded: str | None) -> bytes:
    return base64.b64decode(encoded) if encoded else text.encode()
