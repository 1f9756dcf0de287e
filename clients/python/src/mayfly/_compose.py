"""Reads a one-service compose document as a live sandbox. What a sandbox cannot do is refused by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
import math
import re
import shlex
from typing import Any

from ._decode import Document
from ._job import Limits
from ._live import WORKSPACE, Command

_READ = {
    "image", "working_dir", "user", "environment", "entrypoint", "command", "healthcheck", "network_mode",
    "mem_limit", "cpus", "pids_limit", "deploy",
}
# These change nothing that a sample can see. `build` is here since an `image` is required, and names its outcome.
_IGNORED = {
    "build", "container_name", "expose", "init", "labels", "mem_reservation", "pull_policy", "restart", "stdin_open",
    "stop_grace_period", "stop_signal", "tty",
}
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?)([-?])([^${}]*))?\}|(\{))")
_SIZE = re.compile(r"([\d.]+) *([kmgt]?)i?b?", re.IGNORECASE)
_DURATION = re.compile(r"([\d.]+)(us|ms|s|m|h)")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Healthcheck:
    command: Command
    timeout: float  # of one check
    patience: float  # for the first that passes


@dataclass(frozen=True)
class Container:
    """What a sample's sandbox is to be. The default has the node's own toolchains."""

    image: str | None = None
    user: str | None = None
    cwd: str = WORKSPACE
    env: Mapping[str, str] | None = None
    limits: Limits | None = None
    command: Sequence[str] = ()  # runs in the background
    healthcheck: Healthcheck | None = None
    egress: Sequence[str] | None = None  # narrows the policy's hosts


def from_image(image: str) -> Container:
    return Container(image, user="root")  # as Docker runs most images, which is what tasks are written for


def from_compose(document: Any, variables: Mapping[str, str]) -> Container:
    """Raises ValueError. variables has the values of an `environment` that gives only names."""
    services = document.get("services") if isinstance(document, Mapping) else None
    if not isinstance(services, Mapping) or len(services) != 1:
        found = ", ".join(services) if isinstance(services, Mapping) and services else "none"
        raise ValueError(f"a sandbox is one service, and the compose file has {found}")
    [service] = services.values()
    if not isinstance(service, Mapping) or not service.get("image"):
        raise ValueError("the service has no image: build it, push it where the policy's images allows, and name it")
    _refuse_others("", service, _READ | _IGNORED)
    if service.get("network_mode") not in (None, "none", "bridge"):
        raise ValueError(f"a sandbox cannot have the network_mode {service['network_mode']!r}")
    return Container(
        image=service["image"],
        user=str(service.get("user", "root")),
        cwd=service.get("working_dir") or WORKSPACE,
        env=_environment(service.get("environment") or {}, variables),
        limits=_limits(service),
        command=[*_words(service.get("entrypoint")), *_words(service.get("command"))],
        healthcheck=_healthcheck(service.get("healthcheck") or {}),
        egress=() if service.get("network_mode") == "none" else None,
    )


def interpolated(value: Any, variables: Mapping[str, str]) -> Any:
    """Replaces $NAME, ${NAME}, ${NAME:-default}, ${NAME:?error} and $$ in every text of a document."""

    def substitute(match: re.Match[str]) -> str:
        bare, braced, colon, operator, operand, malformed = match.groups()
        if malformed:
            raise ValueError(f"cannot read the variable in {value!r}")
        if not (bare or braced):
            return "$"
        found = variables.get(bare or braced)
        if found or found is not None and not colon:
            return found
        if operator == "?":
            raise ValueError(f"the variable {braced} is not set: {operand}")
        return operand or ""

    if isinstance(value, Mapping):
        return {name: interpolated(each, variables) for name, each in value.items()}
    if isinstance(value, list):
        return [interpolated(each, variables) for each in value]
    return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value


def _refuse_others(prefix: str, section: Document, known: set[str]) -> None:
    others = sorted(prefix + name for name in section if name not in known and not name.startswith("x-"))
    if others:
        raise ValueError(f"a sandbox cannot have the service's {', '.join(others)}")


def _environment(given: Any, variables: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Mapping):
        given = {name: value if equals else None for name, equals, value in (each.partition("=") for each in given)}
    values = {name: variables.get(name) if value is None else value for name, value in given.items()}
    return {name: _text(value) for name, value in values.items() if value is not None}


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _words(command: Any) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else [_text(word) for word in command or ()]


def _limits(service: Document) -> Limits:
    deploy = service.get("deploy") or {}
    _refuse_others("deploy.", deploy, {"resources"})
    resources = deploy.get("resources") or {}
    _refuse_others("deploy.resources.reservations.", resources.get("reservations") or {}, {"cpus", "memory"})
    limits = resources.get("limits") or {}
    memory = service.get("mem_limit") or limits.get("memory")
    cpus = service.get("cpus") or limits.get("cpus")
    pids = service.get("pids_limit") or limits.get("pids")
    return Limits(
        memory_mb=_mebibytes(memory) if memory else None,
        cpus=float(cpus) if cpus else None,
        pids=int(pids) if pids else None,
    )


def _mebibytes(size: object) -> int:
    match = _SIZE.fullmatch(str(size))
    if not match:
        raise ValueError(f"{size!r} is not a size, such as 512m")
    return math.ceil(float(match[1]) * 1024.0 ** (" kmgt".index(match[2].lower() or " ") - 2))


def _healthcheck(check: Document) -> Healthcheck | None:
    test = check.get("test") or ["NONE"]
    kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else _words(test)
    if kind == "NONE" or check.get("disable"):
        return None
    retrying = int(check.get("retries", 3)) * _seconds(check.get("interval", "30s"))
    return Healthcheck(
        command=" ".join(words) if kind == "CMD-SHELL" else words,
        timeout=_seconds(check.get("timeout", "30s")),
        patience=_seconds(check.get("start_period", "0s")) + retrying,
    )


def _seconds(duration: object) -> float:
    if _DURATION.sub("", str(duration)):
        raise ValueError(f"{duration!r} is not a duration, such as 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION.findall(str(duration)))
