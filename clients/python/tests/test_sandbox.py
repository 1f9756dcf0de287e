import asyncio
from collections.abc import Callable
import io
from pathlib import Path
import signal
import tarfile
import tempfile

from mayfly import (
    AsyncClient, ConflictError, DeniedError, InvalidError, Job, LiveSandbox, NotFoundError, Process, Terminal,
    UnreachableError,
)
from mayfly._calls import new_id
from rig import Cut, Held, Rig

HOSTILE = "a b'\"$(x)`y`\\?#%2F;\u2028é"


def read_until(process: Process, wanted: str) -> str:
    seen = ""
    for output in process:
        seen += output.text
        if wanted in seen:
            return seen
    raise AssertionError(f"the job ended without {wanted!r}: {seen!r}, {process.wait()}")


class Steps(Rig):
    box: LiveSandbox

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.box = cls.enterClassContext(cls.direct.sandbox(env={"SHARED": "all"}))

    def test_arguments_reach_the_program_as_they_are(self) -> None:
        result = self.box.exec(["printf", "<%s>", HOSTILE, "", "*"])
        self.assertEqual(result.stdout, f"<{HOSTILE}><><*>")

    def test_a_command_has_its_user_folder_variables_and_input(self) -> None:
        command = 'echo $(id -u) $PWD $SHARED $OWN "$(cat)"'
        result = self.box.exec(command, user="root", cwd="/tmp", env={"OWN": "mine"}, stdin=b"in")
        self.assertEqual(result.stdout, "0 /tmp all mine in\n")

    def test_input_that_is_too_large_for_a_job_follows_it(self) -> None:
        large = b"\xff" * (5 << 20)
        self.assertEqual(self.box.exec("wc -c", stdin=large).stdout, f"{len(large)}\n")
        self.assertEqual(self.box.exec("exit 3", stdin=large).exit_code, 3)

    def test_a_process_takes_input_and_signals(self) -> None:
        script = """trap 'exit 7' USR1; while read line; do echo "<$line>"; done; echo end; sleep 200 & wait"""
        with self.box.start(script) as process:
            process.write("one\n")
            self.assertEqual(read_until(process, ">\n"), "<one>\n")
            process.close_input()
            self.assertEqual(read_until(process, "\n"), "end\n")
            process.signal(signal.SIGUSR1)
            self.assertEqual(process.wait().exit_code, 7)
            self.assertRaises(ConflictError, process.write, "late")

    def test_a_terminal_is_resized_and_leaving_cancels(self) -> None:
        with self.box.start("while read; do stty size; done", terminal=Terminal(100, 30)) as process:
            process.write("\n")
            read_until(process, "30 100")
            process.resize(50, 10)
            process.write("\n")
            read_until(process, "10 50")
        self.assertEqual(process.wait().status, "cancelled")

    def test_input_is_never_sent_twice(self) -> None:
        with self.client.attach(self.box.id).start("cat") as process:
            self.relay.faults.append(Cut())
            self.assertRaises(UnreachableError, process.write, "once")
            process.close_input()
            self.assertEqual(process.wait().stdout, "once")

    def test_files_go_in_and_out(self) -> None:
        local = Path(self.enterContext(tempfile.TemporaryDirectory())) / "data"
        local.write_bytes(bytes(range(256)) * 5000)
        self.box.put_file(f"in/{HOSTILE}", local, mode=0o600)
        self.box.make_folder("in")
        self.assertEqual([(e.path, e.mode) for e in self.box.list_files("in")], [(f"/workspace/in/{HOSTILE}", 0o600)])
        self.box.rename(f"in/{HOSTILE}", "/tmp/moved")
        self.assertEqual(b"".join(self.box.stream_file("../tmp/moved")), local.read_bytes())
        self.assertRaises(ConflictError, self.box.make_folder, "/tmp/moved")
        self.box.delete_file("/tmp/moved")
        self.box.delete_file("/tmp/moved")
        self.assertRaises(NotFoundError, self.box.stat, "/tmp/moved")
        self.assertRaises(NotFoundError, next, self.box.stream_file("/tmp/moved"))
        self.assertRaises(DeniedError, self.box.put_file, "/etc/mine", "x")
        self.box.put_file("/etc/mine", "x", user="root")
        self.assertEqual(self.box.get_file("/etc/mine"), b"x")

    def test_what_cannot_be_sent_names_its_field(self) -> None:
        calls: dict[str, Callable[[], object]] = {
            "command": lambda: self.box.exec([]),
            "timeout": lambda: self.box.exec("true", timeout=0),
            "sandbox": lambda: self.box.run(Job("pass", sandbox="another")),
            "path": lambda: self.box.get_file(""),
            "count": lambda: self.box.fork(0),
        }
        for field, call in calls.items():
            with self.subTest(field), self.assertRaises(InvalidError) as raised:
                call()
            self.assertEqual(list(raised.exception.fields), [field])


class Life(Rig):
    def states(self, session: str) -> list[str]:
        return [each.state for each in self.direct.sandboxes(session=session)]

    def test_a_retry_makes_no_second_sandbox_or_fork(self) -> None:
        session = new_id()
        self.relay.faults.append(Cut())
        with self.assertRaises(ZeroDivisionError), self.client.sandbox(session=session) as box:
            box.put_file("note", "kept")
            self.relay.faults.append(Cut())
            with box.fork() as [copy]:
                self.assertEqual(self.states(session), ["running", "running"])
                self.assertEqual(copy.info.parent, box.id)
            self.assertEqual(box.update(idle=77).idle_ms, 77_000)
            self.assertEqual(box.pause().state, "paused")
            with tarfile.open(fileobj=io.BytesIO(b"".join(box.archive()))) as archive:
                self.assertIn("note", [Path(name).name for name in archive.getnames()])
            raise ZeroDivisionError
        self.assertEqual(self.states(session), ["ended", "ended"])
        self.assertEqual([box.audit()[end].type for end in (0, -1)], ["created", "ended"])

    def test_a_cancelled_creation_leaves_no_sandbox(self) -> None:
        session, held = new_id(), Held()
        self.relay.faults.append(held)

        async def main() -> None:
            async with AsyncClient(self.relay.url) as client:
                creation = asyncio.ensure_future(client.sandbox(session=session))
                await asyncio.to_thread(held.arrived.wait)
                creation.cancel()
                with self.assertRaises(asyncio.CancelledError):
                    await creation

        asyncio.run(main())
        self.assertEqual(self.states(session), ["ended"])

    def test_asyncio_streams_and_ends_what_a_cancelled_task_had(self) -> None:
        session = new_id()

        async def work(ready: asyncio.Event) -> None:
            async with AsyncClient() as client, client.sandbox(session=session) as box, box.start("cat") as process:
                await box.put_file("copy", Path(__file__))
                pieces = [piece async for piece in box.stream_file("copy")]
                self.assertEqual(b"".join(pieces), Path(__file__).read_bytes())
                await process.write("x")
                self.assertEqual((await anext(process)).text, "x")
                ready.set()
                await process.wait()

        async def main() -> None:
            ready = asyncio.Event()
            task = asyncio.create_task(work(ready))
            task.add_done_callback(lambda _: ready.set())
            await ready.wait()
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task

        asyncio.run(main())
        self.assertEqual(self.states(session), ["ended"])
