"""Tests of the provider, for a Python that has Inspect. Nothing here imports the provider: its entry point must."""

# mypy: no-warn-unused-ignores, allow-untyped-decorators

import asyncio
import os
from pathlib import Path
import signal
import subprocess
import sys
import tempfile
from typing import Any
import unittest

import httpx
from inspect_ai import Task, eval as evaluate  # type: ignore[import]
from inspect_ai.dataset import Sample  # type: ignore[import]
from inspect_ai.model import ModelOutput, ModelUsage, get_model  # type: ignore[import]
from inspect_ai.solver import generate, use_tools  # type: ignore[import]
from inspect_ai.tool import bash  # type: ignore[import]
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv  # type: ignore[import]
from inspect_ai.util._sandbox.self_check import self_check  # type: ignore[import]

from mayfly import Client
from mayfly._calls import new_id
from rig import PATIENCE, eventually

MODEL = "mockllm/model"

COMPOSE = """
services:
  default:
    image: ${SAMPLE_METADATA_IMAGE}
    working_dir: /srv/task
    environment: {GREETING: "${UNSET:-hello}"}
    command: sh -c 'sleep 1; echo up > ready; exec sleep 200'
    healthcheck: {test: test -s ready}
    network_mode: none
    mem_limit: 256m
"""

ENDLESS = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample

eval(Task([Sample("wait", setup="sleep 200")], sandbox="mayfly"), model="mockllm/model")
"""


def run(commands: list[str], sample: Any, sandbox: object = "mayfly", **options: object) -> Any:
    """Returns the log of a task in which the mock model runs commands."""
    turns = [ModelOutput.for_tool_call(MODEL, "bash", {"command": command}) for command in commands]
    turns.append(ModelOutput.from_content(MODEL, "done"))
    for turn in turns:
        turn.usage = ModelUsage()  # or the mock downloads a tokenizer to count with
    model = get_model(MODEL, custom_outputs=turns)
    task = Task([sample], solver=[use_tools(bash(timeout=100)), generate()], sandbox=sandbox)
    return evaluate(task, model=model, **options)[0]


def link(log: Any) -> Any:
    [found] = [event.data for event in log.samples[0].events if event.event == "info" and event.source == "mayfly"]
    return found


class Provider(unittest.TestCase):
    def setUp(self) -> None:
        self.client = self.enterContext(Client())
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))

    def test_the_self_check_passes_whole(self) -> None:
        provider = registry_find_sandboxenv("mayfly")

        async def check() -> Any:
            environments = await provider.sample_init("self-check", None, {})
            try:
                return await self_check(environments["default"])
            finally:
                await provider.sample_cleanup("self-check", None, environments, False)

        results = asyncio.run(check())
        self.assertEqual({name: result for name, result in results.items() if result is not True}, {})
        self.assertGreater(len(results), 40)
        print(len(results), "checks pass")

    def test_a_sample_keeps_its_state_and_names_its_trail(self) -> None:
        sample = Sample("count", id="s1", files={"data/n": "20"}, setup="echo 22 > m")
        log = run(["echo $(($(cat data/n) + $(cat m))) > sum", "cat sum", "cat /etc/shadow"], sample)
        self.assertEqual(log.status, "success", log.error)
        said = [message.text for message in log.samples[0].messages if message.role == "tool"]
        self.assertEqual(said[1].strip(), "42")
        self.assertIn("/etc/shadow", said[2])

        found = link(log)
        sandbox = self.client.attach(found["sandbox"]).info
        self.assertEqual((sandbox.state, sandbox.session, sandbox.labels["sample"]), ("ended", found["session"], "s1"))
        codes = [self.client.request(job.id).code for job in self.client.jobs(session=found["session"])]
        self.assertTrue(any("cat sum" in code for code in codes), codes)
        self.assertNotEqual(httpx.get(found["trail"]).status_code, 404)

    def test_a_compose_file_beside_the_task_is_followed(self) -> None:
        Path("compose.yaml").write_text(COMPOSE)
        sample = Sample("x", files={"given": "file\n"}, metadata={"image": os.environ["TASK_IMAGE"]})
        log = run(['echo $(id -un) $PWD $GREETING $(cat given ready)'], sample)
        self.assertEqual(log.status, "success", log.error)
        self.assertEqual(log.samples[0].messages[2].text.strip(), "root /srv/task hello file up")
        sandbox = self.client.attach(link(log)["sandbox"]).info
        self.assertEqual((sandbox.image, sandbox.limits.memory_mb), (os.environ["TASK_IMAGE"], 256))

    def test_a_kept_sandbox_is_ended_by_the_cleanup_command(self) -> None:
        sandbox = self.client.attach(link(run([], Sample("stay"), sandbox_cleanup=False))["sandbox"])
        self.assertEqual(sandbox.info.state, "running")
        asyncio.run(registry_find_sandboxenv("mayfly").cli_cleanup(None))
        self.assertEqual(sandbox.refresh().state, "ended")

    def test_an_interrupt_leaves_no_sandbox(self) -> None:
        session = new_id()
        with subprocess.Popen([sys.executable, "-c", ENDLESS], env=os.environ | {"MAYFLY_SESSION": session}) as child:
            self.addCleanup(child.kill)
            eventually(lambda: any(
                "exec env" in self.client.request(job.id).code
                for job in self.client.jobs(session=session, status="running")
            ))
            child.send_signal(signal.SIGINT)
            child.wait(PATIENCE)
        self.assertEqual([each.state for each in self.client.sandboxes(session=session)], ["ended"])

    def test_an_image_is_asked_for_by_its_name(self) -> None:
        log = run(["id -un"], Sample("x"), ("mayfly", os.environ["TASK_IMAGE"]))
        self.assertEqual(log.status, "success", log.error)
        self.assertEqual(log.samples[0].messages[2].text.strip(), "root")

    def test_what_cannot_be_given_fails_the_task(self) -> None:
        for name, text, cause in [
            ("Dockerfile", "FROM scratch", "builds no images"),
            ("compose.yaml", "services: {a: {image: x, volumes: ['.:/src']}}", "volumes"),
        ]:
            with self.subTest(name):
                Path(name).write_text(text)
                self.assertIn(cause, run([], Sample("x")).error.message)
