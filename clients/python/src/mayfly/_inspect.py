"""Inspect's sandbox provider "mayfly". Inspect loads this module by its entry point, and nothing else imports it."""

# Inspect and its YAML parser need not be installed where the package is checked.
# mypy: allow-subclassing-any, no-warn-unused-ignores

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import replace
import errno
import os
from pathlib import Path
import posixpath
import shlex
import signal
import time
from typing import Any, ClassVar
from urllib.parse import quote

from inspect_ai.log import transcript  # type: ignore[import]
from inspect_ai.util import (  # type: ignore[import]
    ComposeConfig, ExecResult, OutputLimitExceededError, SandboxConnection, SandboxEnvironment,
    SandboxEnvironmentLimits, is_dockerfile, sandboxenv,
)
import yaml  # type: ignore[import]

from ._async import AsyncClient
from ._async_live import AsyncLiveSandbox
from ._calls import new_id
from ._compose import Container, Healthcheck, from_compose, from_image, interpolated
from ._errors import APIError, DeniedError, MayflyError
from ._job import Limits
from ._live import WORKSPACE, command_job
from ._result import Result

_OURS = {"created_by": "inspect"}  # the label by which `inspect sandbox cleanup` finds sandboxes
_MAX_LABEL_BYTES = 256
_CANNOT_EXECUTE = 126  # a shell's exit code
_HEALTH_INTERVAL = 0.5
_ERRNOS = {os.strerror(code).lower(): code for code in errno.errorcode}


@sandboxenv(name="mayfly")
class MayflySandboxEnvironment(SandboxEnvironment):
    """One live sandbox for each sample, in a session of its own unless MAYFLY_SESSION names one."""

    _unended: ClassVar[set["MayflySandboxEnvironment"]] = set()
    _images: ClassVar[dict[str, str]] = {}  # by the path that Inspect has made of the name

    def __init__(self, client: AsyncClient, sandbox: AsyncLiveSandbox, container: Container) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._client, self._container = client, container

    @classmethod
    def config_files(cls) -> list[str]:
        # A Dockerfile is found in order to be refused: without it, the task would run in another image than it means.
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: Any) -> None:
        # Inspect takes any text for a file in the task's folder, which is the current one only during this call.
        if isinstance(config, str):
            cls._images[os.path.realpath(config)] = os.path.relpath(os.path.realpath(config))
        async with AsyncClient() as client:
            await client.caller()  # a wrong address or token fails once, and not in each sample

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Any, metadata: Mapping[str, Any]
    ) -> dict[str, SandboxEnvironment]:
        container = cls._container_of(config, metadata)
        labels = _OURS | {"task": _label(task_name), "sample": _label(metadata.get("__sample_id__", ""))}
        session = os.environ.get("MAYFLY_SESSION") or f"inspect-{new_id()}"
        client = AsyncClient(session=session)
        try:
            sandbox = await client.sandbox(
                container.image, env=container.env, limits=container.limits, egress=container.egress, labels=labels
            )
        except BaseException:
            await client.aclose()
            raise
        environment = cls(client, sandbox, container)
        cls._unended.add(environment)
        try:
            trail = f"{client.server}/console/sessions/{quote(session, safe='')}"
            transcript().info({"sandbox": sandbox.id, "session": session, "trail": trail}, source="mayfly")
            await environment._prepare()
        except BaseException as error:
            await environment._end(error)
            raise
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Any, environments: Mapping[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._end(None)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Any, cleanup: bool) -> None:
        """Ends the sandboxes that no sample did, or says how to."""

        async def settle(environment: MayflySandboxEnvironment) -> None:
            try:
                if cleanup:
                    return await environment._end(None)
                why = "was kept"
            except MayflyError as error:
                why = f"could not be ended ({error})"
            cls._unended.discard(environment)
            await environment._client.aclose()
            name = environment.sandbox.id
            print(f"Sandbox {name} {why}. To end it: inspect sandbox cleanup mayfly {name}")

        await asyncio.gather(*map(settle, list(cls._unended)))

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Ends one sandbox, or all that Inspect has made for the tenant, those of a run that is going on too."""
        async with AsyncClient() as client:
            names = [id] if id else [each.id async for each in client.sandboxes(labels=_OURS) if each.state != "ended"]
            for name in names:
                await (await client.attach(name)).end()
                print(f"Ended sandbox {name}.")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> "ExecResult[str]":
        """timeout_retry is for a provider that can hang. A timeout here is the command's own, and is not retried."""
        most = self.sandbox.info.ceilings
        limits = Limits(
            timeout_ms=_within(round(1000 * (timeout or 0)), most.timeout_ms),
            output_bytes=_within(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, most.output_bytes),
        )
        job = command_job(cmd, env, user or self._container.user, self._path(cwd or "."), None)
        result = await self.sandbox.run(replace(job, stdin=input, limits=limits, labels=self.sandbox.info.labels))
        return _exec_result(cmd[0], limits, result)

    async def write_file(self, file: str, contents: str | bytes) -> None:
        with _as_os_error(file):
            await self.sandbox.put_file(self._path(file), contents, user=self._container.user)

    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        content = bytearray()
        with _as_os_error(file):
            async with aclosing(self.sandbox.stream_file(self._path(file), user=self._container.user)) as pieces:
                async for piece in pieces:
                    content += piece
                    if len(content) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else bytes(content)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = ["mayfly", "sandbox", "shell", self.sandbox.id, "--server", self._client.server]
        words += ["--cwd", self._container.cwd]
        if user := user or self._container.user:
            words += ["--user", user]
        return SandboxConnection(type="mayfly", command=shlex.join(words), container=self.sandbox.id)

    @classmethod
    def _container_of(cls, config: Any, metadata: Mapping[str, Any]) -> Container:
        if config is None:
            return Container()
        if isinstance(config, ComposeConfig):
            return from_compose(config.model_dump(by_alias=True, exclude_unset=True), os.environ)
        if not isinstance(config, str):
            raise TypeError(f"the sandbox's config is a {type(config).__name__}, not an image or a compose file")
        if is_dockerfile(config):
            raise ValueError(f"Mayfly builds no images: build {config}, push it, and name it in a compose.yaml")
        if not config.endswith((".yaml", ".yml")):
            return from_image(cls._images.get(os.path.realpath(config), config))
        variables = dict(os.environ)
        for name, value in metadata.items():
            variables["SAMPLE_METADATA_" + name.replace(" ", "_").upper()] = str(value)
        try:
            return from_compose(interpolated(yaml.safe_load(Path(config).read_bytes()), variables), variables)
        except ValueError as error:
            raise ValueError(f"{config}: {error}") from None

    async def _prepare(self) -> None:
        """Does what starting a container would."""
        container = self._container
        if container.cwd != WORKSPACE:
            await self.sandbox.exec(["mkdir", "-p", "--", container.cwd], user="root")  # if it fails, so do the next
        if container.command:
            script = 'command -v "$1" >/dev/null || { echo "$1: not found" >&2; exit 127; }; "$@" &'
            started = await self.exec(["sh", "-c", script, "sh", *container.command])
            if not started.success:
                raise RuntimeError(f"the service's command did not start: {started.stderr}")
        if container.healthcheck:
            await self._await_health(container.healthcheck)

    async def _await_health(self, check: Healthcheck) -> None:
        give_up = time.monotonic() + check.patience
        user, cwd = self._container.user, self._container.cwd
        while True:
            result = await self.sandbox.exec(check.command, user=user, cwd=cwd, timeout=check.timeout)
            if result.ok:
                return
            if time.monotonic() > give_up:
                raise RuntimeError(f"the service's healthcheck did not pass: {result.reason or result.stderr}")
            await asyncio.sleep(_HEALTH_INTERVAL)

    async def _end(self, error: BaseException | None) -> None:
        await self.sandbox.__aexit__(None, error, None)  # which a cancellation does not cut short
        self._unended.discard(self)
        await self._client.aclose()

    def _path(self, name: str) -> str:
        return posixpath.join(self._container.cwd, name)


def _exec_result(program: str, limits: Limits, result: Result) -> "ExecResult[str]":
    """A fault of the fleet is raised, so that it fails the sample and is never taken for the model's."""
    if result.status == "timeout":
        error = TimeoutError(f"Command timed out: {result.reason}")
        setattr(error, "truncated_output", result.stdout + result.stderr)  # Inspect shows it to the model
        raise error
    if result.status not in ("ok", "failed", "out_of_memory", "blocked"):
        raise RuntimeError(f"Mayfly's job {result.id} ended as {result.status}: {result.reason}")
    if result.stdout_truncated or result.stderr_truncated:
        raise OutputLimitExceededError(f"{limits.output_bytes} bytes", result.stdout + result.stderr)
    if result.exit_code == _CANNOT_EXECUTE and f"{program}: Permission denied" in result.stderr:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)
    code = _exit_code(result)
    return ExecResult(code == 0, code, result.stdout, result.stderr + (result.reason if code else ""))


def _exit_code(result: Result) -> int:
    if result.status == "out_of_memory":
        return 128 + signal.SIGKILL
    if result.signal:
        return 128 + int(getattr(signal.Signals, result.signal, 0))
    return _CANNOT_EXECUTE if result.exit_code is None else result.exit_code


@contextmanager
def _as_os_error(file: str) -> Iterator[None]:
    """Turns a refusal of a file into the error that Inspect shows to the model."""
    try:
        yield
    except APIError as error:
        if code := _ERRNOS.get(error.fields.get("path", "")):
            raise OSError(code, os.strerror(code), file) from error
        if isinstance(error, DeniedError) and error.status == 403:  # by a guardrail
            raise PermissionError(errno.EACCES, error.detail, file) from error
        raise


def _within(asked: int, most: int | None) -> int | None:
    """Zero asks for the most."""
    return min(asked, most) if asked and most else asked or most


def _label(value: object) -> str:
    printable = "".join(filter(str.isprintable, str(value)))
    return printable.encode()[:_MAX_LABEL_BYTES].decode(errors="ignore")
