"""A client of Mayfly, which runs untrusted code in single-use sandboxes."""

from ._async import AsyncClient, AsyncSession
from ._async_live import AsyncLiveSandbox, AsyncProcess
from ._errors import (
    APIError,
    ConflictError,
    DeniedError,
    InvalidError,
    MayflyError,
    NotFoundError,
    ProtocolError,
    QuotaSpentError,
    RateLimitError,
    SignatureError,
    TooLargeError,
    UnavailableError,
    UnreachableError,
)
from ._fixtures import Fixtures, Mock, Response
from ._job import Checker, Job, Limits, Terminal, Test
from ._pipeline import Update
from ._records import (
    AuditEntry, AuditKey, Caller, Credential, Delivery, JobSummary, Meter, Period, Policy, Ports, Quota, SandboxInfo,
    SandboxPolicy, Service, Services, SessionList, SessionQuota, SessionSummary, Stats, Totals, UsageReport, Waited,
    Worker,
)
from ._result import (
    CellException, CheckerResult, Entry, Event, HostTraffic, Omission, Output, Progress, Result, ResultFile, Sandbox,
    SandboxEntry, Saved, Step, TestResult, Traffic, Usage, Workspace,
)
from ._reward import CodeReward, NoVerdictError
from ._sync import Client, Session
from ._sync_live import LiveSandbox, Process
from ._webhook import verify_webhook

__all__ = [
    "AsyncClient", "AsyncSession", "Client", "Session", "verify_webhook", "CodeReward", "NoVerdictError",
    "AsyncLiveSandbox", "AsyncProcess", "LiveSandbox", "Process",
    "CellException", "Ports", "SandboxEntry", "SandboxInfo", "SandboxPolicy", "Terminal",
    "Totals", "Update", "UsageReport", "Waited",
    "Checker", "Fixtures", "Job", "Limits", "Mock", "Response", "Test",
    "Entry", "Event", "HostTraffic", "Omission", "Output", "Progress", "Result", "ResultFile", "Sandbox", "Saved",
    "CheckerResult", "Step", "TestResult", "Traffic", "Usage", "Workspace",
    "AuditEntry", "AuditKey", "Caller", "Credential", "Delivery", "JobSummary", "Meter", "Period", "Policy", "Quota",
    "Service", "Services", "SessionList", "SessionQuota", "SessionSummary", "Stats", "Worker",
    "APIError", "ConflictError", "DeniedError", "InvalidError", "MayflyError", "NotFoundError", "ProtocolError",
    "QuotaSpentError", "RateLimitError", "SignatureError", "TooLargeError", "UnavailableError", "UnreachableError",
]
