"""A relay between a client and the real server of MAYFLY_SERVER, which records requests and injects faults."""

from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
import json
import os
import threading
import time
import unittest
from urllib.parse import urlsplit

from mayfly import Client, Job, Limits, NotFoundError
from mayfly._calls import new_id

PATIENCE = 60.0


@dataclass
class Reply:
    """An answer in place of the server's."""

    status: int
    body: str = '{"title": "Refused"}'
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Cut:
    """Passes the request on, and hangs up after the first line of the body that holds `after`, or before answering."""

    after: bytes | None = None


@dataclass
class Held:
    """Passes the request on only once a cancellation has come too early for it."""

    arrived: threading.Event = field(default_factory=threading.Event)


@dataclass
class Seen:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


class Relay(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults: deque[Reply | Cut | Held] = deque()
        self.unknown_route = ""
        self.seen: list[Seen] = []
        self.missed = threading.Event()  # a cancellation has found no job

    def submitted(self) -> list[str]:
        return [json.loads(seen.body)["id"] for seen in self.seen if seen.path.split("?")[0] == "/v1/jobs"]


class Handler(BaseHTTPRequestHandler):
    server: Relay

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.command, self.path, headers, body))
        fault = self.server.faults.popleft() if self.server.faults else None
        if self.path.split("?")[0] == self.server.unknown_route:
            fault = Reply(404)
        if isinstance(fault, Reply):
            self.begin(fault.status, fault.headers)
            self.wfile.write(fault.body.encode())
            return
        if isinstance(fault, Held):
            fault.arrived.set()
            self.server.missed.wait(PATIENCE)
        with closing(HTTPConnection(urlsplit(os.environ["MAYFLY_SERVER"]).netloc)) as server, suppress(ConnectionError):
            server.request(self.command, self.path, body or None, headers)
            answer = server.getresponse()
            if (self.command, answer.status) == ("DELETE", 404):
                self.server.missed.set()
            if fault == Cut():
                return
            self.begin(answer.status, {k: v for k, v in answer.getheaders() if k in ("Content-Type", "Retry-After")})
            for line in answer:
                self.wfile.write(line)
                if isinstance(fault, Cut) and fault.after and fault.after in line:
                    return

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Rig(unittest.TestCase):
    """`client` goes through `relay`, and `direct` does not."""

    direct: Client

    @classmethod
    def setUpClass(cls) -> None:
        cls.direct = cls.enterClassContext(Client(os.environ["MAYFLY_SERVER"]))

    def setUp(self) -> None:
        self.relay = self.enterContext(Relay())
        threading.Thread(target=self.relay.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(self.relay.shutdown)
        self.client = self.enterContext(Client(self.relay.url))

    def status(self, job: Job) -> str:
        try:
            return self.direct.get(str(job.id)).status
        except NotFoundError:
            return "unknown"

    def await_running(self, *jobs: Job) -> None:
        eventually(lambda: all(self.status(job) == "running" for job in jobs))

    def files_of(self, name: str) -> list[str]:
        with self.direct.session(name, keep=True) as session:
            return [entry.path for entry in session.workspace().entries]


def sleeper() -> Job:
    """Returns a job that ends only when it is cancelled."""
    return Job("import time; time.sleep(200)", id=new_id(), limits=Limits(timeout_ms=200_000))


def eventually(holds: Callable[[], bool]) -> None:
    give_up = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > give_up:
            raise AssertionError("it never happened")
        time.sleep(0.01)
