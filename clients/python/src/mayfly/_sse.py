"""A parser of server-sent events."""

import re
from typing import NamedTuple

# Not str.splitlines, which also breaks at characters that a program may print, such as U+2028.
_LINE_END = re.compile(rb"\r\n|\r|\n")


class Message(NamedTuple):
    event: str
    data: str
    id: str  # the latest that the stream has given


class Parser:
    """Parses one response, however it is cut into chunks. A message that lacks its blank line is never returned."""

    def __init__(self, last_id: str = "") -> None:
        self._line = bytearray()
        self._after_cr = False
        self._event = ""
        self._data: list[str] = []
        self._id = last_id

    def feed(self, chunk: bytes) -> list[Message]:
        """Returns the messages that chunk completes."""
        if not chunk:
            return []
        *whole, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr = chunk.endswith(b"\r")
        messages = []
        for end in whole:
            self._line += end
            if message := self._take(self._line.decode(errors="replace")):
                messages.append(message)
            self._line.clear()
        self._line += rest
        return messages

    def _take(self, line: str) -> Message | None:
        if not line:
            message = Message(self._event or "message", "\n".join(self._data), self._id) if self._data else None
            self._event, self._data = "", []
            return message
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == "event":
            self._event = value
        elif name == "data":
            self._data.append(value)
        elif name == "id" and "\0" not in value:
            self._id = value
        return None
