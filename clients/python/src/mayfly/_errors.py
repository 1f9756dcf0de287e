"""What the client raises. How a program fared is never an error: it is its result's status."""

from collections.abc import Mapping
from email.utils import parsedate_to_datetime
import time

import httpx

_MAX_RETRY_AFTER = 24 * 3600.0


class MayflyError(Exception):
    """The base of this package's errors. One from `submit`, `run` or `map` names its job in `job_id`."""

    job_id: str | None = None


class UnreachableError(MayflyError):
    """No whole answer came. The job may have been accepted, so send it again only under the same id."""


class ProtocolError(MayflyError):
    """The answer is not one that a Mayfly server gives."""


class SignatureError(MayflyError):
    """A webhook is not signed with the secret, or is too old."""


class APIError(MayflyError):
    """A refusal. `fields` says what is wrong with each field at fault, and `retry_after` is in seconds."""

    def __init__(
        self, status: int, detail: str, fields: Mapping[str, str] | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(status, detail, fields, retry_after)  # so that it can be pickled
        self.status = status
        self.detail = detail
        self.fields = dict(fields or {})
        self.retry_after = retry_after

    def __str__(self) -> str:
        named = (f"{field}: {fault}" for field, fault in self.fields.items())
        return "; ".join([self.detail, *(cause for cause in named if cause not in self.detail)])


class InvalidError(APIError, ValueError):
    """400, 415 or 422. The client also raises it, as a 422, for what it cannot send."""


class DeniedError(APIError):
    """401 or 403."""


class NotFoundError(APIError):
    """404: unknown, another tenant's, or expired."""


class ConflictError(APIError):
    """409: the id belongs to something else."""


class TooLargeError(APIError):
    """413."""


class RateLimitError(APIError):
    """429 that waiting would cure, but not within the client's patience."""


class QuotaSpentError(APIError):
    """429 that no waiting cures."""


class UnavailableError(APIError):
    """502, 503 or 504, for longer than the client's patience."""


_BY_STATUS: dict[int, type[APIError]] = {
    400: InvalidError, 415: InvalidError, 422: InvalidError,
    401: DeniedError, 403: DeniedError,
    404: NotFoundError,
    409: ConflictError,
    413: TooLargeError,
    502: UnavailableError, 503: UnavailableError, 504: UnavailableError,
}


def invalid(field: str, fault: str) -> InvalidError:
    return InvalidError(422, f"{field}: {fault}", {field: fault})


def refusal(response: httpx.Response) -> APIError:
    """Returns the error that an answer other than success stands for."""
    status = response.status_code
    retry_after = _seconds(response.headers.get("Retry-After", ""))
    try:
        problem = response.json()
        detail = str(problem.get("detail") or problem["title"])
        fields = {entry["field"]: entry["message"] for entry in problem.get("errors") or ()}
    except (ValueError, LookupError, TypeError, AttributeError):
        detail, fields = f"HTTP {status}, and the answer is not Mayfly's: check the server's URL and any proxy", {}
    if status == 429:
        return (QuotaSpentError if retry_after is None else RateLimitError)(status, detail, fields, retry_after)
    return _BY_STATUS.get(status, APIError)(status, detail, fields, retry_after)


def _seconds(header: str) -> float | None:
    """Parses either form of Retry-After."""
    try:
        seconds = int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _MAX_RETRY_AFTER)
