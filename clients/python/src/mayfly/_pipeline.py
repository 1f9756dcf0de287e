"""The calls for many jobs at once, as flows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
import json
import math
import time

from ._calls import LONG_POLL, POLL_INTERVAL, Calls
from ._decode import decode
from ._flow import Flow, Server
from ._follow import Follower
from ._job import encode_members
from ._queries import Query, with_query
from ._records import JobSummary, Waited
from ._result import Result, parse_result
from ._sse import Message

_MAX_WAITED = 1000  # jobs in one request


@dataclass(frozen=True)
class Update:
    """A `job` that has become queued, held or running, or the `result` of one that has finished.

    With neither, all that has happened so far has been sent. `watch(after=cursor)` goes on from here, in any process.
    """

    cursor: str
    job: JobSummary | None = None
    result: Result | None = None

    @property
    def caught_up(self) -> bool:
        return self.job is None and self.result is None


def wait_all(calls: Calls, job_ids: Iterable[str], timeout: float | None) -> Flow[list[JobSummary]]:
    ids, give_up = _distinct(job_ids), _deadline(timeout)
    finished: list[JobSummary] = []
    for start in range(0, len(ids), _MAX_WAITED):
        finished += (yield from _wait(calls, ids[start:start + _MAX_WAITED], "all", give_up)).finished
    return sorted(finished, key=lambda job: job.finished or job.submitted)


def wait_first(calls: Calls, job_ids: Iterable[str], timeout: float | None) -> Flow[Waited]:
    return _wait(calls, _distinct(job_ids), "first", _deadline(timeout))


def cancel_all(calls: Calls, query: Query) -> Flow[int]:
    path, total, remaining = with_query("/v1/jobs", query), 0, 1
    while remaining:
        cancelled, remaining = yield from calls.ask("DELETE", path, lambda done: (done["cancelled"], done["remaining"]))
        total += cancelled
    return total


def watcher(server: Server, query: Query, after: str | None, from_now: bool) -> Follower[Update]:
    path = with_query("/v1/events", [*query, ("from", "now" if from_now else None)])
    return Follower(server, path, _parse_update, lambda _: False, after or "")


def _wait(calls: Calls, pending: Sequence[str], until: str, give_up: float) -> Flow[Waited]:
    finished: tuple[JobSummary, ...] = ()
    while True:
        asked = time.monotonic()
        path = f"/v1/wait?wait={math.ceil(1000 * max(0, min(LONG_POLL, give_up - asked)))}ms"
        body = encode_members({"ids": pending, "until": until})
        waited = yield from calls.ask("POST", path, lambda document: decode(Waited, document), body)
        finished, pending = finished + waited.finished, waited.pending
        if not pending or finished and until == "first":
            return Waited(finished, waited.pending)
        if time.monotonic() >= give_up:
            raise TimeoutError(f"job {pending[0]} has not finished")
        yield max(0.0, min(asked + POLL_INTERVAL, give_up) - time.monotonic())


def _parse_update(message: Message) -> Update | None:
    if message.event == "job":
        return Update(message.id, job=decode(JobSummary, json.loads(message.data)))
    if message.event == "result":
        return Update(message.id, result=parse_result(json.loads(message.data)))
    return Update(message.id) if message.event == "caught_up" else None


def _distinct(job_ids: Iterable[str]) -> list[str]:
    if isinstance(job_ids, str):
        raise TypeError("job_ids is one text, and must be a list of ids")
    return list(dict.fromkeys(job_ids))


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout
