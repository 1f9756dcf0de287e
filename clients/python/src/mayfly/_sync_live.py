"""Live sandboxes, for the blocking client."""

from collections.abc import Generator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from signal import Signals
from typing import Self

import httpx

from ._calls import noting
from ._follow import job_follower
from ._job import Job, Terminal
from ._live import Command, Content, SandboxCalls, cell_job, command_job
from ._records import AuditEntry, Ports, SandboxInfo
from ._result import Output, Result, SandboxEntry
from ._sync_io import Jobs, download, drive, follow


class LiveSandbox(Jobs):
    """A sandbox whose files and processes last from job to job. However its `with` block is left, it ends.

    A command is a text for bash, or a program and its arguments. A relative path starts in /workspace. Times are in
    seconds. `run` and `submit` take any `Job`. A job or a call for files wakes a sandbox that is paused.
    """

    _calls: SandboxCalls

    def __init__(self, http: httpx.Client, calls: SandboxCalls) -> None:
        self._http, self._calls = http, calls
        self.id = calls.info.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        drive(self._http, self._calls.leave(error))

    @property
    def info(self) -> SandboxInfo:
        """How the sandbox stood when the server last described it. `refresh` asks again."""
        return self._calls.info

    def exec(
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
        return self.run(replace(command_job(command, env, user, cwd, timeout), stdin=stdin))

    def cell(
        self, code: str, *, language: str = "python", context: str | None = None, timeout: float | None = None
    ) -> Result:
        """Runs code as a notebook does. Cells of one language and context share their variables."""
        return self.run(cell_job(code, language, context, timeout))

    def start(
        self,
        command: Command | Job,
        *,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        terminal: Terminal | None = None,
    ) -> "Process":
        """Starts a command, or a job such as a cell, with its input open. It may run as long as its policy allows."""
        job = command_job(command, env, user, cwd, timeout)
        return Process(self._http, self._calls, drive(self._http, self._calls.start(job, terminal)))

    def put_file(self, path: str, content: Content, *, mode: int | None = None, user: str | None = None) -> None:
        """Writes a file, and the folders that lead to it. A `pathlib.Path` names a local file, which is streamed."""
        drive(self._http, self._calls.put_file(path, content, mode, user))

    def get_file(self, path: str, *, user: str | None = None) -> bytes:
        """Returns a file's content, however large the sandbox has made it. `stream_file` lets the caller stop."""
        return drive(self._http, self._calls.get_file(path, user))

    def stream_file(self, path: str, *, user: str | None = None) -> Generator[bytes, None, None]:
        """Yields a file's content in pieces."""
        return download(self._http, self._calls.server, self._calls.file_request("GET", path, user))

    def delete_file(self, path: str, *, user: str | None = None) -> None:
        """Removes a file, a link or a whole folder, if it is there."""
        drive(self._http, self._calls.delete_file(path, user))

    def make_folder(self, path: str, *, user: str | None = None) -> None:
        """Makes a folder and those that lead to it, unless it is there."""
        drive(self._http, self._calls.make_folder(path, user))

    def rename(self, path: str, to: str, *, user: str | None = None) -> None:
        """Moves a file, a link or a folder. It is never repeated."""
        drive(self._http, self._calls.rename(path, to, user))

    def list_files(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> list[SandboxEntry]:
        """Returns what is in a folder, down to that depth."""
        return drive(self._http, self._calls.entries(path, depth, user))

    def stat(self, path: str, *, user: str | None = None) -> SandboxEntry:
        """Describes a file, a folder or a link."""
        return drive(self._http, self._calls.stat(path, user))

    def ports(self) -> Ports:
        """Returns how to reach the sandbox's ports through the server."""
        return drive(self._http, self._calls.ports())

    def pause(self) -> SandboxInfo:
        """Saves memory and files, and frees the node."""
        return drive(self._http, self._calls.pause())

    def resume(self) -> SandboxInfo:
        """Wakes a paused sandbox, or takes a lost one back to its last snapshot."""
        return drive(self._http, self._calls.resume())

    def fork(self, count: int = 1) -> "Forks":
        """Returns a list of independent copies, with their processes. Leaving its `with` block ends them all."""
        return Forks(LiveSandbox(self._http, copy) for copy in drive(self._http, self._calls.fork(count)))

    def update(self, *, idle: float | None = None, lifetime: float | None = None) -> SandboxInfo:
        """Changes how soon the sandbox pauses by itself, or how long from now it lasts."""
        return drive(self._http, self._calls.update(idle, lifetime))

    def refresh(self) -> SandboxInfo:
        """Returns how the sandbox stands now."""
        return drive(self._http, self._calls.refresh())

    def end(self) -> SandboxInfo:
        """Destroys the sandbox with its processes, files and snapshots."""
        return drive(self._http, self._calls.end())

    def audit(self) -> list[AuditEntry]:
        """Returns the sandbox's own trail: its life, and what its background processes did. Each job has another."""
        return drive(self._http, self._calls.audit())

    def archive(self) -> Generator[bytes, None, None]:
        """Yields a tar archive of the files in which the last snapshot differs from the image."""
        return download(self._http, self._calls.server, self._calls.archive_request())


class Forks(list[LiveSandbox]):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with ExitStack() as copies:  # one failure does not spare the rest
            for copy in self:
                copies.callback(copy.__exit__, kind, error, traceback)


class Process:
    """A job in a live sandbox, with its `id`. Leaving its `with` block cancels it, unless it has finished."""

    def __init__(self, http: httpx.Client, calls: SandboxCalls, job_id: str) -> None:
        self._http, self._calls = http, calls
        self.id = job_id
        self._events = follow(http, job_follower(calls.server, job_id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._events.close()
        cancel = self._calls.withdraw([self.id])
        drive(self._http, noting(error, cancel) if error else cancel)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output:
        """Returns the next piece of output, until the job ends. A second loop goes on where the first left off."""
        for event in self._events:
            if isinstance(event, Output):
                return event
        raise StopIteration

    def write(self, data: str | bytes) -> None:
        """Adds to standard input. It is never repeated: after an error, any part of data may have arrived."""
        drive(self._http, self._calls.send_input(self.id, data))

    def close_input(self) -> None:
        """Ends standard input."""
        drive(self._http, self._calls.close_input(self.id))

    def signal(self, signal: Signals | str) -> None:
        """Sends a signal, such as "SIGINT". It is never repeated."""
        drive(self._http, self._calls.signal(self.id, signal if isinstance(signal, str) else signal.name))

    def resize(self, cols: int, rows: int) -> None:
        """Changes the size of the terminal."""
        drive(self._http, self._calls.resize(self.id, cols, rows))

    def wait(self, timeout: float | None = None) -> Result:
        """Returns the final result. TimeoutError, after that many seconds, leaves the job running."""
        return drive(self._http, self._calls.wait(self.id, timeout))

    def cancel(self) -> Result:
        """Kills all that the job started, and leaves the sandbox. One that has finished keeps its result."""
        return drive(self._http, self._calls.cancel(self.id))
