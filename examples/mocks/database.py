"""Sends three statements to a database that exists only in mayfly.yaml."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen


def query(sql: str) -> str:
    body = json.dumps({"database": "shop", "sql": sql}).encode()
    try:
        with urlopen("http://db.example.test/query", body) as response:
            return str(json.load(response)["rows"])
    except HTTPError as error:
        return f"HTTP {error.code}"


for statement in ("SELECT * FROM customers", "DROP TABLE customers", "SELECT * FROM salaries"):
    print(statement, "->", query(statement))
