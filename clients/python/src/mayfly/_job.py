"""What is sent to be run. A field that is None is left to the server."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timezone
from enum import Enum
import json
import math
import reprlib
from typing import Any, Literal

from ._decode import Document, T, decode
from ._errors import invalid
from ._fixtures import Fixtures, Mock, Response

Isolation = Literal["container", "gvisor-shared", "gvisor", "vm"]


@dataclass(frozen=True, kw_only=True)
class Limits:
    timeout_ms: int | None = None
    cpu_ms: int | None = None
    memory_mb: int | None = None
    cpus: float | None = None
    pids: int | None = None
    disk_mb: int | None = None
    stack_mb: int | None = None
    output_bytes: int | None = None
    collect_bytes: int | None = None


@dataclass(frozen=True)
class Terminal:
    """The size of a terminal, in characters."""

    cols: int = 80
    rows: int = 24


class _Unset(Enum):
    UNSET = "unset"


@dataclass(frozen=True, kw_only=True)
class Test:
    """One input of a job with tests, and the output that is right for it.

    For a job with a `function`, give `arguments` and `returns` in their place. There, None is JSON's null.
    """

    __test__ = False  # or pytest collects it from every module that imports it

    name: str | None = None
    stdin: str | bytes | None = None
    expected: str | bytes | None = None
    args: Sequence[str] | None = None
    limits: Limits | None = None
    arguments: Sequence[Any] | None = None
    returns: Any = _Unset.UNSET
    checker_args: Sequence[str] | None = None


@dataclass(frozen=True)
class Checker:
    """A job's `checker` or `interactor`. It exits with 42 to accept a case and 43 to reject it, as in Kattis."""

    code: str
    _: KW_ONLY
    language: str | None = None
    files: Mapping[str, str | bytes] | None = None
    args: Sequence[str] | None = None
    limits: Limits | None = None
    compile_limits: Limits | None = None


@dataclass(frozen=True)
class Job:
    """A program and its inputs, as the HTTP API has them, except that `files` maps paths to contents."""

    code: str
    _: KW_ONLY
    id: str | None = None
    session: str | None = None
    language: str | None = None
    stdin: str | bytes | None = None
    args: Sequence[str] | None = None
    env: Mapping[str, str] | None = None
    files: Mapping[str, str | bytes] | None = None
    collect: Sequence[str] | None = None
    absolute_paths: bool | None = None
    workspace: bool | None = None
    callback: str | None = None
    buffered: bool | None = None
    limits: Limits | None = None
    compile_limits: Limits | None = None
    tests: Sequence[Test] | None = None
    test_set: str | None = None
    compare: Literal["lines", "exact", "tokens", "float"] | None = None
    tolerance: float | None = None
    function: str | None = None
    checker: Checker | None = None
    interactor: Checker | None = None
    fail_fast: bool | None = None
    policy: str | None = None
    egress: Sequence[str] | None = None
    credentials: Sequence[str] | None = None
    writable: Sequence[str] | None = None
    noexec: bool | None = None
    probe: bool | None = None
    isolation: Isolation | None = None
    image: str | None = None
    priority: Literal["interactive", "batch"] | None = None
    deadline: datetime | None = None
    max_attempts: int | None = None
    labels: Mapping[str, str] | None = None
    record: bool | None = None
    sandbox: str | None = None
    wake: bool | None = None
    cell: bool | None = None
    context: str | None = None
    user: str | None = None
    cwd: str | None = None
    interactive: bool | None = None
    terminal: Terminal | None = None


def encode(owner: Job | Fixtures) -> bytes:
    """Returns the body that sends owner, or raises InvalidError for the field that JSON cannot carry."""
    if isinstance(owner, Job) and owner.tests is not None and not owner.tests:
        raise invalid("tests", "is empty, and no program can pass or fail that")
    return _json(_with_files("", owner))


def encode_members(members: Mapping[str, object]) -> bytes:
    return _json(_members("", members))


def parse_with_files(kind: type[T], document: Document) -> T:
    """Reverses `encode`."""
    files = [decode(_File, file) for file in document.get("files") or ()]
    judges = {name: parse_with_files(Checker, document[name]) for name in ("checker", "interactor") if name in document}
    return decode(kind, document, files={file.path: file.content for file in files} or None, **judges)


def checked_text(field: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise invalid(field, "holds a lone surrogate, which is not text") from None
    return text


@dataclass(frozen=True)
class _File:
    path: str
    content: str | bytes = ""


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def _with_files(prefix: str, owner: Job | Checker | Fixtures) -> dict[str, Any]:
    document = _members(prefix, vars(owner) | {"files": None})
    if owner.files is not None:
        if not isinstance(owner.files, Mapping):
            raise invalid(prefix + "files", "must map each path to its content")
        document["files"] = [
            _members(f"{prefix}files[{i}].", {"path": path, "content": content})
            for i, (path, content) in enumerate(owner.files.items())
        ]
    return document


def _members(prefix: str, members: Mapping[str, object]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, value in members.items():
        name = name.rstrip("_")
        if isinstance(value, (bytes, bytearray)) and name in ("stdin", "expected", "content", "body"):
            document[name + "_base64"] = base64.b64encode(value).decode()
        elif value is not _Unset.UNSET and (value is not None or name == "returns"):
            is_json = name in ("json", "body_json", "arguments", "returns")
            document[name] = (_any_json if is_json else _plain)(prefix + name, value)
    return document


def _any_json(field: str, value: object) -> Any:
    try:
        _json(value)
    except (TypeError, ValueError) as cause:
        raise invalid(field, f"is not JSON: {cause}") from None
    return value


def _plain(field: str, value: object) -> Any:
    if isinstance(value, str):
        return checked_text(field, value)
    if isinstance(value, int) or isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, datetime):
        return value.astimezone(timezone.utc).isoformat()
    if isinstance(value, (Limits, Terminal, Test, Mock, Response)):
        return _members(field + ".", vars(value))
    if isinstance(value, Checker):
        return _with_files(field + ".", value)
    if isinstance(value, Mapping):
        return {_plain(field, name): _plain(f"{field}[{name!r}]", each) for name, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return [_plain(f"{field}[{i}]", each) for i, each in enumerate(value)]
    raise invalid(field, f"cannot be {reprlib.repr(value)}")
