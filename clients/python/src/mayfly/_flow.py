"""Requests and their retries, with no I/O.

A flow is a generator that yields what it wants done: a request, for which it is sent the response, or a pause in
seconds. Whatever is raised meanwhile, an interrupt or a cancellation too, is thrown into it. The two clients differ
only in how they drive flows.
"""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
import ipaddress
import os
import random
import ssl
import time
from typing import Any, TypeVar

import httpx

from ._errors import MayflyError, RateLimitError, UnavailableError, UnreachableError, refusal
from ._trace import trace_headers

T = TypeVar("T")
Flow = Generator[httpx.Request | float, Any, T]

DEFAULT_SERVER = "http://127.0.0.1:7070"
DEFAULT_PATIENCE = 90.0  # enough for a dispatcher to restart, and for a per-minute quota to refill
SILENCE_TIMEOUT = 120.0

_FIRST_BACKOFF, _LAST_BACKOFF = 0.05, 2.0
_JITTER = random.SystemRandom()  # a caller may have seeded the shared generator, and rely on its sequence
_CONNECT_TIMEOUT = 5.0


class Server:
    """Where a server is, and how long to bear with it."""

    def __init__(self, url: str | None, token: str | None, patience: float) -> None:
        self.url = _checked_url(url or os.environ.get("MAYFLY_SERVER") or DEFAULT_SERVER)
        self.patience = patience
        # Until the server has been there, a failure to connect is taken for a wrong address, not for a restart.
        self.reached = False
        token = (os.environ.get("MAYFLY_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token is not printable ASCII")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def http_options(self, tls: ssl.SSLContext | None) -> dict[str, Any]:
        """Returns the arguments of an httpx client."""
        url = httpx.URL(self.url)
        if tls and url.scheme != "https":
            raise ValueError("tls is given, so the server's URL must start with https://")
        return {
            "verify": tls or True,
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=1024),  # each wait holds one
            "trust_env": url.scheme == "https" or not _is_loopback(url.host),  # HTTP_PROXY is not for loopback
        }

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        silence: float = SILENCE_TIMEOUT,
    ) -> httpx.Request:
        """Builds a request that fails once the server has been silent for that many seconds."""
        timeout = httpx.Timeout(silence, connect=min(silence, _CONNECT_TIMEOUT))
        return httpx.Request(
            method,
            self.url + path,
            content=body,
            headers={**self._headers, **trace_headers(), **(headers or {})},
            extensions={"timeout": timeout.as_dict()},
        )

    def send(self, request: httpx.Request, patience: float | None = None) -> Flow[httpx.Response]:
        """Repeats request, which must be safe to repeat, until it succeeds or waiting cannot help."""
        retries = Retries(self, self.patience if patience is None else patience)
        while True:
            try:
                response: httpx.Response = yield request
            except httpx.RequestError as cause:
                delay = retries.lost(cause)
            else:
                self.reached = True
                if response.is_success:
                    return response
                delay = retries.refused(response)
            yield delay

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Explains the loss of a body that the caller already has a part of, which cannot be repeated."""
        try:
            yield
        except httpx.RequestError as cause:
            raise UnreachableError(f"lost the server at {self.url} in the middle of a download: {cause}") from cause


@dataclass
class Retries:
    """The failures of one request. Each method returns the pause before the next try, or raises the failure."""

    server: Server
    patience: float
    _give_up: float | None = field(default=None, init=False)
    _backoff: float = field(default=_FIRST_BACKOFF, init=False)

    def lost(self, cause: Exception) -> float:
        if not isinstance(cause, (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)):
            self.server.reached = True
        what = str(cause) or type(cause).__name__
        if not self.server.reached:
            advice = "check the URL, or start one with `mayfly serve`"
            raise UnreachableError(f"cannot reach a server at {self.server.url} ({what}): {advice}") from cause
        error = UnreachableError(f"lost the server at {self.server.url}: {what}")
        error.__cause__ = cause
        return self._pause(error, 0)

    def refused(self, response: httpx.Response) -> float:
        error = refusal(response)
        if not isinstance(error, (RateLimitError, UnavailableError)):
            raise error
        return self._pause(error, error.retry_after or 0)

    def _pause(self, error: MayflyError, least: float) -> float:
        if self._give_up is None:
            self._give_up = time.monotonic() + self.patience
        delay = least + _JITTER.uniform(self._backoff / 2, self._backoff)
        self._backoff = min(2 * self._backoff, _LAST_BACKOFF)
        if time.monotonic() + delay > self._give_up:
            raise error
        return delay


def _checked_url(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"the server's URL must start with http:// or https:// and name a host, as {DEFAULT_SERVER}")
    if url.userinfo or "?" in text or "#" in text:
        raise ValueError("the server's URL may not hold a password, a query or a fragment; give a token apart from it")
    return text.rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
