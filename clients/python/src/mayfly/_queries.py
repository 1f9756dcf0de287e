"""The calls that only a client has, as flows: lists, records, approval, test sets and fixtures."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Generic
from urllib.parse import urlencode

from ._calls import Calls, job_path, session_path
from ._decode import T, decode
from ._errors import ProtocolError, invalid
from ._fixtures import Fixtures
from ._flow import Flow
from ._job import Job, Test, checked_text, encode, encode_members, parse_with_files
from ._records import (
    AuditEntry, AuditKey, Caller, Delivery, JobSummary, Policy, SandboxInfo, Services, SessionList, SessionQuota,
    SessionSummary, Stats, UsageReport, Worker,
)
from ._result import Result, parse_result

_MAX_PAGE = 1000

Query = list[tuple[str, str | None]]


class Pages(Generic[T]):
    """A list, which `fetch` reads a page at a time until it is `done`."""

    def __init__(
        self, calls: Calls, path: str, member: str, kind: type[T], query: Query | None = None, limit: int | None = None
    ) -> None:
        """query is None for a route that takes nothing but a cursor."""
        if limit is not None and limit < 1:
            raise invalid("limit", f"is {limit}, and must be at least 1")
        self._calls, self._path, self._member, self._kind = calls, path, member, kind
        self._query, self._left = query, limit
        self.next, self.partial, self.done = "", False, False

    def fetch(self) -> Flow[list[T]]:
        size = min(self._left or _MAX_PAGE, _MAX_PAGE)
        query = [] if self._query is None else [*self._query, ("limit", str(size))]
        items, following, partial = yield from self._calls.ask(
            "GET",
            with_query(self._path, [*query, ("cursor", self.next)]),
            lambda page: (
                [decode(self._kind, item) for item in page[self._member] or ()][:self._left],
                page.get("next") or "",
                bool(page.get("partial")),
            ),
        )
        if following and following == self.next:
            raise ProtocolError(f"the cursor of {self._calls.server.url}'s list does not advance")
        if self._left is not None:
            self._left -= len(items)
        self.next, self.partial, self.done = following, self.partial or partial, not following or self._left == 0
        return items

    def whole(self) -> Flow[list[T]]:
        items: list[T] = []
        while not self.done:
            items += yield from self.fetch()
        return items


class ClientCalls(Calls):
    def jobs(self, query: Query, limit: int | None) -> Pages[JobSummary]:
        return Pages(self, "/v1/jobs", "jobs", JobSummary, query, limit)

    def usage(self, query: Query, by: str | None) -> Flow[UsageReport]:
        return self._get(UsageReport, with_query("/v1/usage", [*query, ("by", by)]))

    def sandboxes(
        self, session: str | None, state: str | None, labels: Mapping[str, str] | None, limit: int | None
    ) -> Pages[SandboxInfo]:
        query = [*selection(session, labels), ("state", state)]
        return Pages(self, "/v1/sandboxes", "sandboxes", SandboxInfo, query, limit)

    def request(self, job_id: str) -> Flow[Job]:
        return self.ask("GET", job_path(job_id) + "/request", lambda job: parse_with_files(Job, job))

    def delivery(self, job_id: str) -> Flow[Delivery]:
        return self._get(Delivery, job_path(job_id) + "/delivery")

    def decide(self, job_id: str, verb: str, reason: str, snapshot: str | None = None) -> Flow[Result]:
        body = encode_members({"reason": reason, "snapshot": snapshot})
        return self.ask("POST", f"{job_path(job_id)}/{verb}", parse_result, body)

    def put_tests(self, tests: Sequence[Test]) -> Flow[str]:
        return self.ask("POST", "/v1/test-sets", lambda stored: str(stored["id"]), encode_members({"tests": tests}))

    def put_fixtures(self, session: str, fixtures: Fixtures) -> Flow[str]:
        return self.ask("PUT", session_path(session) + "/fixtures", lambda put: str(put["digest"]), encode(fixtures))

    def fixtures(self, owner: str) -> Flow[Fixtures]:
        """owner is the path of a session or a job."""
        return self.ask("GET", owner + "/fixtures", lambda fixtures: parse_with_files(Fixtures, fixtures))

    def delete_fixtures(self, session: str) -> Flow[bool]:
        return self.ask("DELETE", session_path(session) + "/fixtures", lambda answer: bool(answer["removed"]))

    def audit(self, owner: str) -> Pages[AuditEntry]:
        """owner is the path of a session or a job."""
        return Pages(self, owner + "/audit", "events", AuditEntry)

    def audit_keys(self) -> Flow[list[AuditKey]]:
        return Pages(self, "/v1/audit/keys", "keys", AuditKey).whole()

    def quota(self, session: str) -> Flow[SessionQuota]:
        return self._get(SessionQuota, session_path(session))

    def sessions(self, limit: int | None) -> Flow[SessionList]:
        pages = Pages(self, "/v1/sessions", "sessions", SessionSummary, [], limit)
        sessions = yield from pages.whole()
        return SessionList(tuple(sessions), pages.next, pages.partial)

    def stats(self, window: float | None) -> Flow[Stats]:
        return self._get(Stats, with_query("/v1/stats", [("window", None if window is None else f"{window:f}s")]))

    def caller(self) -> Flow[Caller]:
        return self._get(Caller, "/v1/caller")

    def describe_policy(self, name: str | None, session: str | None) -> Flow[Policy]:
        query: Query = [("name", name or self.policy), ("session", session or self.session)]
        return self._get(Policy, with_query("/v1/policy", query))

    def workers(self) -> Flow[list[Worker]]:
        return Pages(self, "/v1/workers", "workers", Worker).whole()

    def services(self) -> Flow[Services]:
        return self._get(Services, "/v1/services")

    def ready(self) -> Flow[None]:
        yield from self.server.send(self.server.request("GET", "/readyz"), patience=0)

    def _get(self, kind: type[T], path: str) -> Flow[T]:
        return self.ask("GET", path, lambda document: decode(kind, document))


def selection(session: str | None, labels: Mapping[str, str] | None) -> Query:
    query: Query = [("session", session)]
    for name, value in (labels or {}).items():
        if "=" in name:  # the server compares name=value whole, so other jobs could match
            raise invalid("labels", f"cannot select by {name!r}, a name that holds =")
        query.append(("label", f"{name}={value}"))
    return query


def job_filter(
    session: str | None,
    status: str | None,
    labels: Mapping[str, str] | None,
    sandbox: str | None,
    denied: bool,
    since: datetime | None,
    until: datetime | None,
) -> Query:
    query = selection(session, labels)
    query += [("status", status), ("sandbox", sandbox), ("denied", "true" if denied else None)]
    bounds = {"since": since, "until": until}
    return query + [(name, time.astimezone(timezone.utc).isoformat()) for name, time in bounds.items() if time]


def with_query(path: str, query: Query) -> str:
    given = [(name, checked_text(name, value)) for name, value in query if value]
    return f"{path}?{urlencode(given)}" if given else path
