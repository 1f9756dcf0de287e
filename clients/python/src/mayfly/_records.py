"""What a server says of its jobs, sessions and workers. Its /openapi.json describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from ._decode import Document
from ._job import Limits
from ._result import Usage


@dataclass(frozen=True)
class JobSummary:
    """A job without its code and output."""

    id: str
    session: str
    status: str
    language: str
    submitted: datetime
    reason: str = ""
    passed: bool | None = None
    usage: Usage = Usage()
    worker: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    finished: datetime | None = None
    denied: bool = False
    sandbox: str = ""


@dataclass(frozen=True)
class Waited:
    """The jobs that have finished, in that order, and the ids of the others."""

    finished: tuple[JobSummary, ...] = ()
    pending: tuple[str, ...] = ()


@dataclass(frozen=True)
class Totals:
    """The sum of some jobs. A group's `key` is its session, or its label's value."""

    key: str = ""
    jobs: int = 0
    statuses: Mapping[str, int] = field(default_factory=dict)
    denied: int = 0
    cpu_ms: int = 0
    wall_ms: int = 0


@dataclass(frozen=True)
class UsageReport:
    """`groups` has the most CPU time first, and `omitted` counts those left out. `partial` is as in SessionList."""

    total: Totals
    groups: tuple[Totals, ...] = ()
    omitted: int = 0
    partial: bool = False


@dataclass(frozen=True)
class SandboxInfo:
    """How a live sandbox stands. `state` is running, paused, ended or lost.

    `limits` has its jobs' defaults, and `ceilings` the most that one of them may ask for.
    """

    id: str
    state: str
    session: str
    policy: str
    created: datetime
    expires: datetime
    reason: str = ""
    isolation: str = ""
    image: str = ""
    limits: Limits = Limits()
    ceilings: Limits = Limits()
    labels: Mapping[str, str] = field(default_factory=dict)
    parent: str = ""
    worker: str = ""
    idle_ms: int = 0
    snapshot: str = ""
    snapshot_time: datetime | None = None
    latest_end: datetime | None = None
    record: bool = False


@dataclass(frozen=True)
class Ports:
    """A port of a live sandbox has the host PORT-ID.DOMAIN, and needs `token` in E2B-Traffic-Access-Token."""

    token: str = field(repr=False)
    domain: str = ""


@dataclass(frozen=True)
class Delivery:
    """What has become of a job's callback. `status` is pending, delivered or failed."""

    status: str
    webhook_id: str = ""
    attempts: int = 0
    last_attempt: datetime | None = None
    next_attempt: datetime | None = None
    http_status: int | None = None
    reason: str = ""


@dataclass(frozen=True)
class Meter:
    """One budget. `limit` and `left` are None when it is unlimited."""

    used: int
    limit: int | None = None
    left: int | None = None


@dataclass(frozen=True)
class SessionQuota:
    """The meters of a session and of its tenant, by budget: jobs, jobs_per_minute, cpu_ms and concurrent."""

    id: str
    quota: Mapping[str, Meter]
    tenant_quota: Mapping[str, Meter]


@dataclass(frozen=True)
class SessionSummary(SessionQuota):
    active: datetime
    unfinished: int = 0
    finished: int = 0


@dataclass(frozen=True)
class SessionList:
    """`partial` means that the dispatcher lacks the oldest jobs. `next` is set only if a limit left sessions out."""

    sessions: tuple[SessionSummary, ...] = ()
    next: str = ""
    partial: bool = False


@dataclass(frozen=True)
class Period:
    """A span of time. `waiting` and `running` are means, and the latencies are zero if no job finished."""

    start: datetime
    end: datetime
    waiting: float = 0
    running: float = 0
    finished: int = 0
    ok: int = 0
    latency_p50_ms: int = 0
    latency_p95_ms: int = 0
    peak_waiting: int = 0
    peak_running: int = 0


@dataclass(frozen=True)
class Stats:
    """A tenant's unfinished jobs, and its work over a window, whole and in 60 steps."""

    queued: int
    held: int
    running: int
    window: Period
    steps: tuple[Period, ...] = ()
    partial: bool = False


@dataclass(frozen=True)
class Caller:
    tenant: str
    name: str = ""
    approves: bool = False


@dataclass(frozen=True)
class Worker:
    """`state` is ready, draining or unhealthy. `cpus` and `memory_mb` are the most for one job."""

    name: str
    state: str
    started: datetime
    reason: str = ""
    backend: str = ""
    runtime: str = ""
    isolation: str = ""
    emulated: bool = False
    languages: tuple[str, ...] = ()
    cpus: float = 0
    memory_mb: int = 0
    slots: int = 0
    busy: int = 0
    warm: int = 0
    warm_hits: int = 0
    cold_starts: int = 0


@dataclass(frozen=True)
class Service:
    up: bool
    detail: str = ""


@dataclass(frozen=True)
class Services:
    queue: Service
    quotas: Service


@dataclass(frozen=True)
class Quota:
    """A budget that is None is unlimited."""

    jobs: int | None = None
    jobs_per_minute: int | None = None
    cpu_ms: int | None = None
    concurrent: int | None = None
    sandboxes: int | None = None
    sandbox_memory_mb: int | None = None


@dataclass(frozen=True)
class Credential:
    """How a program uses a secret that it never sees."""

    name: str
    host: str
    token_url: str = ""
    header: str = ""
    basic: bool = False


@dataclass(frozen=True)
class SandboxPolicy:
    """What a live sandbox has under a policy that allows one."""

    languages: tuple[str, ...] = ()
    defaults: Limits = Limits()


@dataclass(frozen=True)
class Policy:
    """What a job can do under one policy, on the workers that are live."""

    name: str
    languages: tuple[str, ...] = ()
    isolation: str = ""
    defaults: Limits = Limits()
    ceilings: Limits = Limits()
    writable: tuple[str, ...] = ()
    noexec: bool = False
    workspace_bytes: int = 0
    workspace_idle_ms: int = 0
    hosts: tuple[str, ...] = ()
    mocked_hosts: tuple[str, ...] = ()
    credentials: tuple[Credential, ...] = ()
    quota: Quota = Quota()
    tenant_quota: Quota = Quota()
    blocks: bool = False
    holds: bool = False
    images: tuple[str, ...] = ()
    records: bool = False
    sandboxes: SandboxPolicy | None = None


@dataclass(frozen=True)
class AuditEntry:
    """One step in the life of a job. Its seal is not checked here: `mayfly audit --verify` does that."""

    type: str
    index: int
    time: datetime
    node: str
    tenant: str
    session: str
    job: str
    seal: Document = field(repr=False)
    prev: str = ""
    attempt: int = 0
    actor: str = ""
    reason: str = ""
    image: str = ""
    payload_sha256: str = ""
    since: datetime | None = None
    call: Document | None = None
    request: Document | None = None
    outcome: Document | None = None
    snapshot: str = ""
    denials: int = 0
    follows: tuple[Document, ...] = ()
    activity: tuple[Document, ...] = ()
    incomplete: str = ""
    closes: bool = False
    sandbox: Document | None = None


@dataclass(frozen=True)
class AuditKey:
    key: str
    node: str
    role: str
    revoked: bool = False
