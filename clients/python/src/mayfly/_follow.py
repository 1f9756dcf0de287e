"""One reading of a stream of events over any number of connections, with no I/O."""

from collections.abc import Callable, Iterator
import time
from typing import Generic

import httpx

from ._calls import job_path
from ._decode import parsing
from ._errors import ProtocolError
from ._flow import Retries, Server, T
from ._result import Event, Result, parse_event
from ._sse import Message, Parser

_MAX_SILENCE = 50.0  # a server sends something every 15 s
_HEALTHY_AFTER = 2.0  # a connection that is still heard from this late renews the client's patience


class Follower(Generic[T]):
    def __init__(
        self,
        server: Server,
        path: str,
        parse: Callable[[Message], T | None],
        is_last: Callable[[T], bool],
        last_id: str = "",
    ) -> None:
        """parse returns None for an event to pass over."""
        self.done = False
        self._server = server
        self._path, self._parse, self._is_last = path, parse, is_last
        self._last_id = last_id
        self._parser = Parser()
        self._retries = Retries(server, server.patience)
        self._began = 0.0

    def request(self) -> httpx.Request:
        """Starts a connection, from the last event that was delivered."""
        self._parser, self._began = Parser(self._last_id), time.monotonic()
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": self._last_id} if self._last_id else {})
        return self._server.request("GET", self._path, None, headers, _MAX_SILENCE)

    def accepts(self, response: httpx.Response) -> bool:
        """Returns whether to feed response's body. If not, read it and call `refused`."""
        self._server.reached = True
        if response.is_success and not response.headers.get("Content-Type", "").startswith("text/event-stream"):
            raise ProtocolError(f"the answer of {self._server.url} is not a stream of events")
        return response.is_success

    def feed(self, chunk: bytes) -> Iterator[T]:
        messages = self._parser.feed(chunk)
        if any(each.id != self._last_id for each in messages) or time.monotonic() - self._began > _HEALTHY_AFTER:
            self._retries = Retries(self._server, self._server.patience)
        for message in messages:
            with parsing(f"the event {message.event!r}"):
                event = self._parse(message)
            self._last_id, self.done = message.id, event is not None and self._is_last(event)
            if event:
                yield event
            if self.done:
                return

    def refused(self, response: httpx.Response) -> float:
        """Returns the pause before the next connection, or raises."""
        return self._retries.refused(response)

    def lost(self, cause: Exception | None = None) -> float:
        """Is as `refused`, for a connection that failed or ended early."""
        return self._retries.lost(cause or EOFError("the stream ended early"))


def job_follower(server: Server, job_id: str) -> Follower[Event]:
    def parse(message: Message) -> Event | None:
        return parse_event(message.event, message.data)

    return Follower(server, job_path(job_id) + "/events", parse, lambda event: isinstance(event, Result))
