import asyncio
from dataclasses import fields, is_dataclass, replace
from datetime import timedelta
import inspect
import json
import os
from typing import Any

import httpx

import mayfly
from mayfly import AsyncClient, Client, Fixtures, Job, Mock, Response, Test
from mayfly._calls import new_id
from rig import Reply, Rig, eventually

# The method for each operation. One with None is for other clients than this.
METHODS = {
    "submitJob": "submit", "listJobs": "jobs", "getJob": "get", "getJobEvents": "events", "cancelJob": "cancel",
    "approveJob": "approve", "rejectJob": "reject", "getJobFile": "file", "getJobDelivery": "delivery",
    "getJobRequest": "request", "getJobFixtures": "job_fixtures", "getJobAudit": "audit", "putTestSet": "put_tests",
    "listSessions": "sessions", "getSession": "quota", "getSessionAudit": "session_audit",
    "putFixtures": "put_fixtures", "getFixtures": "fixtures", "deleteFixtures": "delete_fixtures",
    "getWorkspace": "workspace", "forkWorkspace": "fork", "deleteWorkspace": "session", "getFile": "get_file",
    "putFile": "put_file", "deleteFile": "delete_file", "listAuditKeys": "audit_keys", "getPolicy": "policy",
    "getCaller": "caller", "getStats": "stats", "listWorkers": "workers", "getServices": "services", "ready": "ready",
    "submitBatch": "map", "cancelJobs": "cancel_all", "waitForJobs": "wait_all", "getEvents": "watch",
    "getUsage": "usage", "exportSession": "export",
    "createSandbox": "sandbox", "listSandboxes": "sandboxes", "getSandbox": "attach", "updateSandbox": "update",
    "endSandbox": "end", "pauseSandbox": "pause", "resumeSandbox": "resume", "forkSandbox": "fork",
    "getSandboxAudit": "audit", "getSandboxArchive": "archive", "getSandboxPorts": "ports",
    "getSandboxFile": "stream_file", "putSandboxFile": "put_file", "deleteSandboxFile": "delete_file",
    "listSandboxEntries": "list_files", "putSandboxEntry": "make_folder",
    "sendInput": "write", "signalJob": "signal", "resizeJob": "resize",
    "watchSandbox": None, "getSandboxChanges": None, "endSandboxWatch": None,
    "listSnapshots": None, "getArchive": None, "ping": None, "pingWithToken": None,
    "mcp": None, "runCode": None, "runCodeWithToken": None, "health": None, "metrics": None, "openapi": None,
}
# The schemas that have another name, and the fields that only one side has.
SCHEMAS = {"SessionQuota": "Session", "AuditKey": "Key", "CellException": "Exception", "SandboxInfo": "LiveSandbox"}
UNSHARED = {
    "Result": {"abridged", "raw", "error"}, "ResultFile": {"job_id", "url"}, "Output": {"stream", "data", "base64"},
}


def openapi() -> Any:
    return httpx.get(os.environ["MAYFLY_SERVER"] + "/openapi.json").json()


def methods(*kinds: type) -> dict[str, list[str]]:
    return {
        name: list(inspect.signature(method).parameters)
        for kind in kinds
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_") and not name.endswith("close")
    }


class Coverage(Rig):
    def test_every_route_has_a_method_in_both_clients(self) -> None:
        served = {each["operationId"] for path in openapi()["paths"].values() for each in path.values()}
        self.assertEqual(served, set(METHODS))
        blocking = [Client, mayfly.Session, mayfly.LiveSandbox, mayfly.Process]
        self.assertEqual(set(METHODS.values()) - set(methods(*blocking)), {None})
        for kind in blocking:
            self.assertEqual(methods(kind), methods(getattr(mayfly, "Async" + kind.__name__)))

    def test_every_document_has_the_servers_fields(self) -> None:
        schemas = openapi()["components"]["schemas"]
        for name in mayfly.__all__:
            if is_dataclass(kind := getattr(mayfly, name)) and name not in ("CodeReward", "Update"):  # no documents
                with self.subTest(name):
                    theirs = {each.removesuffix("_base64") for each in schemas[SCHEMAS.get(name, name)]["properties"]}
                    ours = {member.name.rstrip("_") for member in fields(kind)}
                    self.assertEqual(ours ^ (theirs - {"$schema"}), UNSHARED.get(name, set()))


class Records(Rig):
    def test_jobs_are_selected_by_every_filter(self) -> None:
        session = "a&b " + new_id()
        ok, failed, other = (
            self.client.run(Job(code, session=session, labels={"k": label})).id
            for code, label in (("pass", "v=w"), ("exit(1)", "v=w"), ("pass", "x"))
        )
        self.assertEqual([job.id for job in self.client.jobs(session=session)], [other, failed, ok])
        self.assertEqual([job.id for job in self.client.jobs(session=session, limit=1)], [other])
        (job,) = self.client.jobs(session=session, status="ok", labels={"k": "v=w"})
        self.assertEqual((job.id, job.submitted.utcoffset()), (ok, timedelta(0)))
        self.assertRaises(mayfly.InvalidError, self.client.jobs, labels={"k=v": "w"})
        self.assertRaises(mayfly.InvalidError, list, self.client.jobs(session="\ud800"))
        self.assertRaises(mayfly.InvalidError, self.client.jobs, limit=0)

    def test_pages_are_followed_while_the_cursor_advances(self) -> None:
        one = {"id": "a", "quota": {}, "tenant_quota": {}, "active": "2026-01-05T10:00:00.123456789Z"}
        pages = [{"sessions": [one], "next": "9", "partial": True}, {"sessions": [], "next": "5"}, {"sessions": [one]}]
        self.relay.faults += [Reply(200, json.dumps(page)) for page in [*pages, pages[1], pages[1]]]
        listed = self.client.sessions(3)
        self.assertEqual((len(listed.sessions), listed.next, listed.partial), (2, "", True))
        queries = [seen.path.split("?")[1] for seen in self.relay.seen]
        self.assertEqual(queries, ["limit=3", "limit=2&cursor=9", "limit=2&cursor=5"])
        self.assertRaisesRegex(mayfly.ProtocolError, "advance", self.client.sessions)

    def test_a_finished_job_is_in_every_record(self) -> None:
        session = new_id()
        result = self.client.run(Job("pass", session=session))
        eventually(lambda: [(s.id, s.finished) for s in self.client.sessions(1).sessions] == [(session, 1)])
        self.assertEqual(self.client.quota(session).quota["jobs"], mayfly.Meter(used=1))
        stats = self.client.stats(3600)
        self.assertEqual((len(stats.steps), stats.steps[0].end - stats.steps[0].start), (60, timedelta(minutes=1)))
        self.assertGreater(self.client.stats().window.ok, 0)
        self.assertRaisesRegex(mayfly.InvalidError, "window", self.client.stats, 0)

        trail = self.client.audit(result.id)
        self.assertEqual([entry.type for entry in trail], ["submitted", "started", "finished"])
        self.assertEqual(list(self.client.session_audit(session)), trail)
        self.assertLessEqual({entry.node for entry in trail}, {key.node for key in self.client.audit_keys()})

    def test_the_fleet_describes_itself(self) -> None:
        self.client.ready()
        self.assertEqual(self.client.caller(), mayfly.Caller("python", "ci", approves=False))
        self.assertTrue(self.client.services().queue.up)
        self.assertEqual([worker.slots for worker in self.client.workers()], [4])
        self.assertEqual(self.client.policy().defaults.timeout_ms, 10_000)
        with Client(policy="one-job") as client:
            self.assertEqual(client.policy().quota, mayfly.Quota(jobs=1))
        self.relay.faults.append(Reply(503))
        self.assertRaises(mayfly.UnavailableError, self.client.ready)

    def test_held_jobs_are_decided(self) -> None:
        first, second = (self.client.submit(Job("print('risky')", policy="guarded")).id for _ in range(2))
        self.assertRaises(mayfly.DeniedError, self.client.approve, first)
        lead = self.enterContext(Client(token=os.environ["MAYFLY_TOKEN"] + "-approver"))
        self.assertTrue(lead.caller().approves)
        lead.approve(first)
        self.assertEqual(self.client.wait(first).stdout, "risky\n")
        self.assertIn("not today", lead.reject(second, "not today").reason)
        self.assertRaises(mayfly.ConflictError, lead.approve, second)

        with self.client.session() as session:
            held = session.submit(Job("print(open('a').read())  # risky", policy="guarded")).id
            session.put_file("a", "written since")
            self.assertRaises(mayfly.ConflictError, lead.approve, held)
            lead.approve(held, snapshot=session.workspace().snapshot)
            self.assertEqual(session.wait(held).stdout, "written since\n")

    def test_a_job_comes_back_as_it_was_sent(self) -> None:
        test_set = self.client.put_tests([Test(stdin=b"\xff", expected="1\n")])
        job = Job("import sys; print(len(sys.stdin.buffer.read()))", files={"a": b"\xfe", "b": ""}, test_set=test_set)
        result = self.client.run(job)
        self.assertEqual([(test.passed, test.exit_code) for test in result.tests], [(True, 0)])
        accepted = self.client.request(result.id)
        self.assertEqual((accepted.code, accepted.files), (job.code, job.files))
        self.assertEqual([test.stdin for test in accepted.tests or ()], [b"\xff"])

    def test_fixtures_reach_a_job_and_come_back(self) -> None:
        answers = [Response(json={"a": None}), Response(body=b"\xff", break_="during")]
        session, mock = new_id(), Mock(host="mock.test", sequence=answers)
        fixtures = Fixtures(mocks=[mock], files={"f": "fixed"}, env={"V": "v"})
        self.assertEqual(len(self.client.put_fixtures(session, fixtures)), 64)
        self.assertEqual(self.client.fixtures(session), fixtures)
        code = "from urllib.request import urlopen; print(open('f').read(), urlopen('http://mock.test/').read())"
        result = self.client.run(Job(code, session=session))
        self.assertEqual((result.stdout, result.network and result.network.mocked), ("fixed b'{\"a\":null}'\n", 1))

        self.client.delete_fixtures(session)
        self.assertRaises(mayfly.NotFoundError, self.client.fixtures, session)
        self.assertEqual(self.client.job_fixtures(result.id), fixtures)
        with self.assertRaises(mayfly.InvalidError) as caught:
            self.client.put_fixtures(session, Fixtures(mocks=[replace(mock, body_json={1})]))
        self.assertEqual(list(caught.exception.fields), ["mocks[0].body_json"])

    def test_a_delivery_is_read(self) -> None:
        self.assertRaisesRegex(mayfly.NotFoundError, "no callback", self.client.delivery, self.client.run("pass").id)
        self.relay.faults.append(Reply(200, '{"status": "failed", "attempts": 1, "http_status": 410}'))
        self.assertEqual(self.client.delivery("a"), mayfly.Delivery("failed", attempts=1, http_status=410))

    def test_asyncio_lists_too(self) -> None:
        async def scenario() -> None:
            async with AsyncClient(session=new_id()) as client:
                result = await client.run("pass")
                self.assertEqual([job.id async for job in client.jobs(session=result.session)], [result.id])
                self.assertEqual([each async for each in client.session_audit(result.session)],
                                 await client.audit(result.id))

        asyncio.run(scenario())
