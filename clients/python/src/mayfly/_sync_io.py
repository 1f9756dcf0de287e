"""Drives flows with blocking I/O."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
import time
from typing import Protocol

import httpx

from ._calls import Calls
from ._flow import Flow, Server, T
from ._follow import Follower, job_follower
from ._job import Job
from ._queries import Pages
from ._result import Event, Result, ResultFile


class Http(Protocol):
    def send(self, request: httpx.Request) -> httpx.Response: ...


def drive(http: Http, flow: Flow[T], pause: Callable[[float], None] = time.sleep) -> T:
    try:
        step = next(flow)
        while True:
            response = None
            try:
                if isinstance(step, httpx.Request):
                    response = http.send(step)
                else:
                    pause(step)
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(response)
    except StopIteration as end:
        value: T = end.value
        return value


def paged(http: httpx.Client, pages: Pages[T]) -> Iterator[T]:
    while not pages.done:
        yield from drive(http, pages.fetch())


def follow(http: httpx.Client, follower: Follower[T]) -> Generator[T, None, None]:
    while True:
        try:
            with closing(http.send(follower.request(), stream=True)) as response:
                if follower.accepts(response):
                    for chunk in response.iter_bytes():
                        yield from follower.feed(chunk)
                        if follower.done:
                            return
                    delay = follower.lost()
                else:
                    response.read()
                    delay = follower.refused(response)
        except httpx.RequestError as cause:
            delay = follower.lost(cause)
        time.sleep(delay)


class _Streaming:
    """Leaves the body of a successful answer unread."""

    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def send(self, request: httpx.Request) -> httpx.Response:
        response = self._http.send(request, stream=True)
        if not response.is_success:
            response.read()
        return response


def download(http: httpx.Client, server: Server, request: httpx.Request) -> Generator[bytes, None, None]:
    with closing(drive(_Streaming(http), server.send(request))) as response, server.reading():
        yield from response.iter_bytes()


class Jobs:
    """What a client, a session and a live sandbox can all do. A job can be given as just its code."""

    _http: httpx.Client
    _calls: Calls

    def run(self, job: Job | str) -> Result:
        """Runs a job and returns its final result. An interrupt cancels the job."""
        return drive(self._http, self._calls.run(job))

    def submit(self, job: Job | str) -> Result:
        """Returns the result so far, as soon as the job is stored."""
        return drive(self._http, self._calls.submit(job))

    def get(self, job_id: str) -> Result:
        """Returns the result so far."""
        return drive(self._http, self._calls.get(job_id))

    def wait(self, job_id: str, timeout: float | None = None) -> Result:
        """Returns the final result. TimeoutError, after that many seconds, leaves the job running."""
        return drive(self._http, self._calls.wait(job_id, timeout))

    def cancel(self, job_id: str) -> Result:
        """Stops a job. One that has finished keeps its result."""
        return drive(self._http, self._calls.cancel(job_id))

    def file(self, file: ResultFile) -> bytes:
        """Returns the content of one of a result's files."""
        return drive(self._http, self._calls.file(file))

    def events(self, job_id: str) -> Generator[Event, None, None]:
        """Yields a job's Progress and Output as they come, and last its Result. Leaving does not cancel the job."""
        return follow(self._http, job_follower(self._calls.server, job_id))
