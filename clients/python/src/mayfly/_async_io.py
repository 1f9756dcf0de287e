"""Drives flows with asyncio."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import aclosing
from typing import Any, Protocol

import httpx

from ._calls import Calls
from ._flow import Flow, Server, T
from ._follow import Follower, job_follower
from ._job import Job
from ._queries import Pages
from ._result import Event, Result, ResultFile


class Http(Protocol):
    async def send(self, request: httpx.Request) -> httpx.Response: ...


async def drive(http: Http, flow: Flow[T], step: httpx.Request | float | None = None) -> T:
    """Drives flow from its start, or from a step that it has yielded."""
    try:
        step = next(flow) if step is None else step
        while True:
            try:
                response = await (http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))
            except asyncio.CancelledError as cancelled:
                return await finish(drive(http, flow, flow.throw(cancelled)))  # what is left is its cleanup
            except (Exception, KeyboardInterrupt) as error:
                step = flow.throw(error)
            else:
                step = flow.send(response)
    except StopIteration as end:
        value: T = end.value
        return value


async def finish(cleanup: Coroutine[Any, Any, T]) -> T:
    """Awaits cleanup to its end, however often the caller is cancelled, and only then passes a cancellation on."""
    task, cancelled = asyncio.create_task(cleanup), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from (None if task.cancelled() else task.exception())
    return task.result()


async def paged(http: httpx.AsyncClient, pages: Pages[T]) -> AsyncIterator[T]:
    while not pages.done:
        for item in await drive(http, pages.fetch()):
            yield item


async def follow(http: httpx.AsyncClient, follower: Follower[T]) -> AsyncGenerator[T, None]:
    while True:
        try:
            async with aclosing(await http.send(follower.request(), stream=True)) as response:
                if follower.accepts(response):
                    async for chunk in response.aiter_bytes():
                        for event in follower.feed(chunk):
                            yield event
                        if follower.done:
                            return
                    delay = follower.lost()
                else:
                    await response.aread()
                    delay = follower.refused(response)
        except httpx.RequestError as cause:
            delay = follower.lost(cause)
        await asyncio.sleep(delay)


class _Streaming:
    """Leaves the body of a successful answer unread."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def send(self, request: httpx.Request) -> httpx.Response:
        response = await self._http.send(request, stream=True)
        if not response.is_success:
            await response.aread()
        return response


async def download(http: httpx.AsyncClient, server: Server, request: httpx.Request) -> AsyncGenerator[bytes, None]:
    async with aclosing(await drive(_Streaming(http), server.send(request))) as response:
        with server.reading():
            async for chunk in response.aiter_bytes():
                yield chunk


class Jobs:
    """What a client, a session and a live sandbox can all do. A job can be given as just its code."""

    _http: httpx.AsyncClient
    _calls: Calls

    async def run(self, job: Job | str) -> Result:
        """Runs a job and returns its final result. Cancelling the task cancels the job."""
        return await drive(self._http, self._calls.run(job))

    async def submit(self, job: Job | str) -> Result:
        """Returns the result so far, as soon as the job is stored."""
        return await drive(self._http, self._calls.submit(job))

    async def get(self, job_id: str) -> Result:
        """Returns the result so far."""
        return await drive(self._http, self._calls.get(job_id))

    async def wait(self, job_id: str, timeout: float | None = None) -> Result:
        """Returns the final result. TimeoutError, after that many seconds, leaves the job running."""
        return await drive(self._http, self._calls.wait(job_id, timeout))

    async def cancel(self, job_id: str) -> Result:
        """Stops a job. One that has finished keeps its result."""
        return await drive(self._http, self._calls.cancel(job_id))

    async def file(self, file: ResultFile) -> bytes:
        """Returns the content of one of a result's files."""
        return await drive(self._http, self._calls.file(file))

    def events(self, job_id: str) -> AsyncGenerator[Event, None]:
        """Yields a job's Progress and Output as they come, and last its Result. Leaving does not cancel the job."""
        return follow(self._http, job_follower(self._calls.server, job_id))
