"""The blocking client."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
import ssl
import threading
import time
from typing import Self

import httpx

from ._calls import LOOKAHEAD, Calls, SessionCalls, checked_concurrency
from ._errors import MayflyError
from ._flow import DEFAULT_PATIENCE, Flow, Server, T
from ._follow import Follower
from ._job import Job
from ._result import Entry, Event, File, Result


def _drive(http: httpx.Client, flow: Flow[T], pause: Callable[[float], None] = time.sleep) -> T:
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


class _Jobs:
    """What a client and a session can both do. A job can be given as just its code."""

    _http: httpx.Client
    _calls: Calls

    def run(self, job: Job | str) -> Result:
        """Runs a job and returns its final result. An interrupt cancels the job."""
        return _drive(self._http, self._calls.run(job))

    def submit(self, job: Job | str) -> Result:
        """Returns the result so far, as soon as the job is stored."""
        return _drive(self._http, self._calls.submit(job))

    def get(self, job_id: str) -> Result:
        """Returns the result so far."""
        return _drive(self._http, self._calls.get(job_id))

    def wait(self, job_id: str, timeout: float | None = None) -> Result:
        """Returns the final result. TimeoutError, after that many seconds, leaves the job running."""
        return _drive(self._http, self._calls.wait(job_id, timeout))

    def cancel(self, job_id: str) -> Result:
        """Stops a job. One that has finished keeps its result."""
        return _drive(self._http, self._calls.cancel(job_id))

    def read(self, file: File) -> bytes:
        """Returns the content of one of a result's files."""
        return _drive(self._http, self._calls.read(file))

    def stream(self, job_id: str) -> Generator[Event, None, None]:
        """Yields a job's Progress and Output as they come, and last its Result. Leaving does not cancel the job."""
        follower = Follower(self._calls.server, job_id)
        while True:
            try:
                with closing(self._http.send(follower.request(), stream=True)) as response:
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


class Client(_Jobs):
    """A client of one server, which threads may share.

    server, token, session and policy default to MAYFLY_SERVER, MAYFLY_TOKEN, MAYFLY_SESSION and MAYFLY_POLICY. The
    last two apply to jobs that name none. patience is how many seconds a request is retried after its first failure.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        session: str | None = None,
        policy: str | None = None,
        patience: float = DEFAULT_PATIENCE,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._calls = Calls(Server(server, token, patience), session, policy)
        self._http = httpx.Client(**self._calls.server.http_options(tls))
        self._windows: set[_Window] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Abandons every unfinished `map`, and closes the connections."""
        with closing(self._http):
            for window in list(self._windows):
                window.close()

    def map(self, jobs: Iterable[Job | str], concurrency: int = 16) -> Generator[Result, None, None]:
        """Runs at most concurrency jobs at a time, and yields their results in order.

        It reads jobs as it goes. A job's error is raised in its turn. That, an interrupt, or closing the iterator or
        the client cancels the jobs in flight.
        """
        window = _Window(self._http, self._calls, checked_concurrency(concurrency))
        self._windows.add(window)
        try:
            results: deque[Future[Result]] = deque()
            for job in jobs:
                results.append(window.start(job))
                while results and (results[0].done() or len(results) == LOOKAHEAD * concurrency):
                    yield results.popleft().result()
            while results:
                yield results.popleft().result()
        finally:
            window.close()
            self._windows.discard(window)

    def session(self, name: str | None = None, *, keep: bool = False) -> "Session":
        """Returns a session to enter. With no name it is a new one, or else the client's own, whose files are kept."""
        return Session(self._http, SessionCalls(self._calls, name, keep))


class Session(_Jobs):
    """Jobs that share a workspace, and run in the order of their submission.

    However its `with` block is left, it cancels its unfinished jobs and, unless told to keep it, deletes its workspace.
    """

    _calls: SessionCalls

    def __init__(self, http: httpx.Client, calls: SessionCalls) -> None:
        self._http, self._calls = http, calls
        self.id = calls.id

    def __enter__(self) -> Self:
        _drive(self._http, self._calls.enter())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _drive(self._http, self._calls.leave(error))

    def upload(self, path: str, content: str | bytes, *, mode: int | None = None) -> None:
        """Writes a file, and the folders that lead to it."""
        _drive(self._http, self._calls.upload(path, content, mode))

    def download(self, path: str) -> bytes:
        """Returns a file's content."""
        return _drive(self._http, self._calls.download(path))

    def remove(self, path: str) -> None:
        """Removes a file, a link or a whole folder, if it is there."""
        _drive(self._http, self._calls.remove(path))

    def list(self) -> list[Entry]:
        """Returns the files, folders and links, by path."""
        return _drive(self._http, self._calls.entries())

    def fork(self, name: str | None = None, *, snapshot: str | None = None, keep: bool = False) -> "Session":
        """Returns a session that, when entered, starts from this one's files or from an earlier snapshot of them."""
        return Session(self._http, self._calls.fork(name, snapshot, keep))


class _Window:
    """The threads of one map."""

    def __init__(self, http: httpx.Client, calls: Calls, concurrency: int) -> None:
        self._http, self._calls = http, calls
        self._threads = ThreadPoolExecutor(concurrency, "mayfly")
        self._closed = threading.Event()
        self._lock = threading.Lock()  # no job joins _running once _closed is set
        self._running: list[str] = []

    def start(self, job: Job | str) -> Future[Result]:
        context, prepared = copy_context(), self._calls.prepare(job)  # the context holds the caller's trace
        return self._threads.submit(lambda: context.run(self._run, prepared))

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            running, self._running = self._running, []
        # A thread cannot be interrupted in a request, but the end of its job ends its wait.
        with suppress(MayflyError):
            _drive(self._http, self._calls.withdraw(running))
        self._threads.shutdown(cancel_futures=True)

    def _run(self, job: Job) -> Result:
        with self._lock:
            if self._closed.is_set():
                raise CancelledError
            self._running.append(str(job.id))
        interrupted = False

        def pause(seconds: float) -> None:
            nonlocal interrupted
            if interrupted:  # the job is being withdrawn
                time.sleep(seconds)
            elif interrupted := self._closed.wait(seconds):
                raise CancelledError

        try:
            return _drive(self._http, self._calls.run(job), pause)
        finally:
            with self._lock, suppress(ValueError):
                self._running.remove(str(job.id))
