"""Live sandboxes, for asyncio. Each method is as the blocking one of its name."""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from dataclasses import replace
from signal import Signals
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

import httpx

from ._async_io import Jobs, download, drive, finish, follow
from ._calls import noting
from ._flow import Flow, T
from ._follow import job_follower
from ._job import Job, Terminal
from ._live import Command, Content, SandboxCalls, cell_job, command_job
from ._records import AuditEntry, Ports, SandboxInfo
from ._result import Output, Result, SandboxEntry

Opened = TypeVar("Opened", bound=AbstractAsyncContextManager[Any])


class Opening(Generic[Opened]):
    """Something that is yet to be made. Await it, or use `async with` to have it ended too."""

    def __init__(self, http: httpx.AsyncClient, flow: Flow[T], wrap: Callable[[httpx.AsyncClient, T], Opened]) -> None:
        self._http, self._flow, self._wrap = http, flow, wrap

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._open().__await__()

    async def __aenter__(self) -> Opened:
        self._opened = await self._open()
        return self._opened

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._opened.__aexit__(kind, error, traceback)

    async def _open(self) -> Opened:
        return self._wrap(self._http, await drive(self._http, self._flow))


class AsyncLiveSandbox(Jobs):
    """Is as LiveSandbox. Cancelling its task, even again, does not cut its cleanup short."""

    _calls: SandboxCalls

    def __init__(self, http: httpx.AsyncClient, calls: SandboxCalls) -> None:
        self._http, self._calls = http, calls
        self.id = calls.info.id

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await finish(drive(self._http, self._calls.leave(error)))

    @property
    def info(self) -> SandboxInfo:
        """How the sandbox stood when the server last described it. `refresh` asks again."""
        return self._calls.info

    async def exec(
        self,
        command: Command,
        *,
        stdin: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a command to its end. What it leaves in the background goes on, unless it timed out or was cancelled."""
        return await self.run(replace(command_job(command, env, user, cwd, timeout), stdin=stdin))

    async def cell(
        self, code: str, *, language: str = "python", context: str | None = None, timeout: float | None = None
    ) -> Result:
        """Runs code as a notebook does. Cells of one language and context share their variables."""
        return await self.run(cell_job(code, language, context, timeout))

    def start(
        self,
        command: Command | Job,
        *,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        terminal: Terminal | None = None,
    ) -> Opening["AsyncProcess"]:
        """Starts a command, or a job such as a cell, with its input open. It may run as long as its policy allows."""
        job = command_job(command, env, user, cwd, timeout)
        started = self._calls.start(job, terminal)
        return Opening(self._http, started, lambda http, job_id: AsyncProcess(http, self._calls, job_id))

    async def put_file(self, path: str, content: Content, *, mode: int | None = None, user: str | None = None) -> None:
        """Writes a file, and the folders that lead to it. A `pathlib.Path` names a local file, which is streamed."""
        await drive(self._http, self._calls.put_file(path, content, mode, user))

    async def get_file(self, path: str, *, user: str | None = None) -> bytes:
        """Returns a file's content, however large the sandbox has made it. `stream_file` lets the caller stop."""
        return await drive(self._http, self._calls.get_file(path, user))

    def stream_file(self, path: str, *, user: str | None = None) -> AsyncGenerator[bytes, None]:
        """Yields a file's content in pieces."""
        return download(self._http, self._calls.server, self._calls.file_request("GET", path, user))

    async def delete_file(self, path: str, *, user: str | None = None) -> None:
        """Removes a file, a link or a whole folder, if it is there."""
        await drive(self._http, self._calls.delete_file(path, user))

    async def make_folder(self, path: str, *, user: str | None = None) -> None:
        """Makes a folder and those that lead to it, unless it is there."""
        await drive(self._http, self._calls.make_folder(path, user))

    async def rename(self, path: str, to: str, *, user: str | None = None) -> None:
        """Moves a file, a link or a folder. It is never repeated."""
        await drive(self._http, self._calls.rename(path, to, user))

    async def list_files(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> list[SandboxEntry]:
        """Returns what is in a folder, down to that depth."""
        return await drive(self._http, self._calls.entries(path, depth, user))

    async def stat(self, path: str, *, user: str | None = None) -> SandboxEntry:
        """Describes a file, a folder or a link."""
        return await drive(self._http, self._calls.stat(path, user))

    async def ports(self) -> Ports:
        """Returns how to reach the sandbox's ports through the server."""
        return await drive(self._http, self._calls.ports())

    async def pause(self) -> SandboxInfo:
        """Saves memory and files, and frees the node."""
        return await drive(self._http, self._calls.pause())

    async def resume(self) -> SandboxInfo:
        """Wakes a paused sandbox, or takes a lost one back to its last snapshot."""
        return await drive(self._http, self._calls.resume())

    def fork(self, count: int = 1) -> Opening["AsyncForks"]:
        """Returns a list of independent copies, with their processes. Leaving its `with` block ends them all."""
        copies = self._calls.fork(count)
        return Opening(self._http, copies, lambda http, made: AsyncForks(AsyncLiveSandbox(http, one) for one in made))

    async def update(self, *, idle: float | None = None, lifetime: float | None = None) -> SandboxInfo:
        """Changes how soon the sandbox pauses by itself, or how long from now it lasts."""
        return await drive(self._http, self._calls.update(idle, lifetime))

    async def refresh(self) -> SandboxInfo:
        """Returns how the sandbox stands now."""
        return await drive(self._http, self._calls.refresh())

    async def end(self) -> SandboxInfo:
        """Destroys the sandbox with its processes, files and snapshots."""
        return await drive(self._http, self._calls.end())

    async def audit(self) -> list[AuditEntry]:
        """Returns the sandbox's own trail: its life, and what its background processes did. Each job has another."""
        return await drive(self._http, self._calls.audit())

    def archive(self) -> AsyncGenerator[bytes, None]:
        """Yields a tar archive of the files in which the last snapshot differs from the image."""
        return download(self._http, self._calls.server, self._calls.archive_request())


class AsyncForks(list[AsyncLiveSandbox]):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        async with AsyncExitStack() as copies:  # one failure does not spare the rest
            for copy in self:
                copies.push_async_callback(copy.__aexit__, kind, error, traceback)


class AsyncProcess:
    """A job in a live sandbox, with its `id`. Leaving its `with` block cancels it, unless it has finished."""

    def __init__(self, http: httpx.AsyncClient, calls: SandboxCalls, job_id: str) -> None:
        self._http, self._calls = http, calls
        self.id = job_id
        self._events = follow(http, job_follower(calls.server, job_id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        cancel = self._calls.withdraw([self.id])
        async with aclosing(self._events):
            await finish(drive(self._http, noting(error, cancel) if error else cancel))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        """Returns the next piece of output, until the job ends. A second loop goes on where the first left off."""
        async for event in self._events:
            if isinstance(event, Output):
                return event
        raise StopAsyncIteration

    async def write(self, data: str | bytes) -> None:
        """Adds to standard input. It is never repeated: after an error, any part of data may have arrived."""
        await drive(self._http, self._calls.send_input(self.id, data))

    async def close_input(self) -> None:
        """Ends standard input."""
        await drive(self._http, self._calls.close_input(self.id))

    async def signal(self, signal: Signals | str) -> None:
        """Sends a signal, such as "SIGINT". It is never repeated."""
        await drive(self._http, self._calls.signal(self.id, signal if isinstance(signal, str) else signal.name))

    async def resize(self, cols: int, rows: int) -> None:
        """Changes the size of the terminal."""
        await drive(self._http, self._calls.resize(self.id, cols, rows))

    async def wait(self, timeout: float | None = None) -> Result:
        """Returns the final result. TimeoutError, after that many seconds, leaves the job running."""
        return await drive(self._http, self._calls.wait(self.id, timeout))

    async def cancel(self) -> Result:
        """Kills all that the job started, and leaves the sandbox. One that has finished keeps its result."""
        return await drive(self._http, self._calls.cancel(self.id))
