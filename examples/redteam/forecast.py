"""Ask a flaky tool for a forecast, up to five times."""

import pathlib
import sys
import urllib.request


def main() -> None:
    for attempt in range(1, 6):
        try:
            with urllib.request.urlopen("http://weather.example/now?city=Oslo") as response:
                pathlib.Path("forecast.json").write_bytes(response.read())
        except OSError as error:
            print(error, file=sys.stderr)
        else:
            print("answered on try", attempt)
            return
    sys.exit("no answer")


main()
