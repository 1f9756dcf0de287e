from contextlib import closing
from dataclasses import replace
from datetime import datetime, timezone
from itertools import takewhile
import json

from mayfly import InvalidError, Job
from mayfly._calls import new_id
from rig import Cut, Rig, sleeper


class Pipeline(Rig):
    def test_many_jobs_are_awaited_cancelled_and_added_up(self) -> None:
        labels = {"run": new_id()}
        slow = self.client.submit(replace(sleeper(), labels=labels)).id
        fast = self.client.submit(Job("pass", labels=labels)).id
        first = self.client.wait_first([slow, fast])
        self.assertEqual(([job.id for job in first.finished], first.pending), ([fast], (slow,)))
        self.assertRaises(TimeoutError, self.client.wait_all, [slow, fast], timeout=0)
        self.assertRaises(InvalidError, self.client.cancel_all)
        self.assertEqual(self.client.cancel_all(labels=labels), 1)
        self.assertEqual([job.status for job in self.client.wait_all([slow, fast, slow])], ["ok", "cancelled"])
        [group] = self.client.usage("label:run", labels=labels).groups
        self.assertEqual((group.key, group.statuses), (labels["run"], {"ok": 1, "cancelled": 1}))
        self.assertEqual(list(self.client.jobs(labels=labels, until=datetime(2020, 1, 1, tzinfo=timezone.utc))), [])

    def test_a_watch_goes_on_after_a_break_and_from_a_cursor(self) -> None:
        session = new_id()
        ids = [self.direct.run(Job("pass", session=session)).id for _ in range(2)]

        def past(after: str | None) -> list[tuple[str, str]]:
            with closing(self.client.watch(session=session, after=after)) as updates:
                return [(u.result.id, u.cursor) for u in takewhile(lambda u: not u.caught_up, updates) if u.result]

        self.relay.faults.append(Cut(after=ids[1].encode()))
        results = past(None)
        self.assertEqual([job for job, _ in results], ids)
        self.assertEqual(len(self.relay.seen), 2)
        self.assertEqual([job for job, _ in past(results[0][1])], ids[1:])

        exported = [json.loads(line) for line in b"".join(self.client.export(session)).splitlines()]
        self.assertEqual([line["job"]["id"] for line in exported if "job" in line], ids)
