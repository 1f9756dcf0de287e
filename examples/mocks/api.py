"""Retries its way past a flaky API that exists only in mayfly.yaml."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

TICKETS = "https://api.example.test/tickets"


def create(title: str) -> int:
    for _ in range(5):
        try:
            with urlopen(TICKETS, json.dumps({"title": title}).encode()) as response:
                return int(json.load(response)["id"])
        except HTTPError as error:
            print("HTTP", error.code)
        except OSError:
            print("connection lost")
    raise SystemExit("gave up")


with urlopen(f"{TICKETS}/{create('The printer is on fire')}") as ticket:
    print(json.load(ticket))
