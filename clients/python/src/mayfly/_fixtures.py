"""The mocks, files and variables that a session's jobs are given. A field that is None is left to the server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Response:
    """One answer of a mock. `break_` is the API's `break`."""

    delay_ms: int | None = None
    status: int | None = None
    headers: Mapping[str, str] | None = None
    body: str | bytes | None = None
    json: Any = None
    break_: Literal["before", "during"] | None = None
    weight: int | None = None


@dataclass(frozen=True, kw_only=True)
class Mock:
    """Answers the calls that match, with one of `respond`, `sequence` and `random`."""

    host: str
    name: str | None = None
    method: str | None = None
    path: str | None = None
    query: Mapping[str, str] | None = None
    body_contains: str | None = None
    body_regexp: str | None = None
    body_json: Any = None
    respond: Response | None = None
    sequence: Sequence[Response] | None = None
    then: Literal["last", "again", "refuse"] | None = None
    random: Sequence[Response] | None = None
    max_calls: int | None = None


@dataclass(frozen=True, kw_only=True)
class Fixtures:
    """As the HTTP API has them, except that `files` maps paths to contents."""

    mocks: Sequence[Mock] | None = None
    seed: int | None = None
    max_calls: int | None = None
    files: Mapping[str, str | bytes] | None = None
    env: Mapping[str, str] | None = None
    record: bool | None = None
    canaries: Mapping[str, str] | None = None
