// These run against the installed package and a real server, whose address and token are in the environment.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { Readable } from "node:stream";
import { test } from "node:test";

import * as mayfly from "mayfly";

const client = new mayfly.Client();
const sleeper = { language: "bash", code: "sleep 300", limits: { timeout_ms: 300_000 } };

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) {
    list.push(item);
  }
  return list;
}

/** Returns a client whose requests reach the server, and whose answers pass through spoil. */
function through(spoil: (response: Response, path: string) => Promise<Response> | Response): mayfly.Client {
  return new mayfly.Client({ fetch: async (url, init) => spoil(await fetch(url, init), new URL(String(url)).pathname) });
}

test("a lost answer makes no second job, and a broken batch loses none", async () => {
  const lost = new Set<string>();
  const lossy = through(async (response, path) => {
    if (path === "/v1/caller" || lost.has(path)) {
      return response;
    }
    lost.add(path);
    await response.text();
    throw new TypeError("the connection was cut");
  });
  await lossy.caller();
  const results = await all(lossy.map([0, 1, 2].map((n) => ({ code: `echo ${n}`, language: "bash", session: "lossy" }))));
  assert.deepEqual(results.map((result) => result.stdout), ["0\n", "1\n", "2\n"]);
  assert.ok(lost.has("/v1/batch") && lost.has("/v1/jobs"));
  assert.equal((await client.quota("lossy")).quota.jobs?.used, 3);
});

test("events go on after each break, however they are cut into chunks", async () => {
  const choppy = through(async (response) => {
    const [first] = (await response.text()).split(/(?<=\ndata: [^\n]*\n\n)/);
    const bytes = [...Buffer.from(`${first}event: stdout\ndata: {"text":"half`)].map((byte) => Uint8Array.of(byte));
    return new Response(Readable.from(bytes));
  });
  const { id } = await client.run("import sys; print('é\\u2028'); print('no', file=sys.stderr)");
  const events = await all(choppy.events(id));
  assert.deepEqual(events.flatMap((event) => (event.type === "stdout" ? [event.data.text] : [])), ["é\u2028\n"]);
  assert.equal(events.at(-1)?.type, "result");
});

test("an abort, leaving a map and closing a session each cancel their jobs", async () => {
  const reason = new Error("enough");
  const stop = new AbortController();
  const running = client.run({ ...sleeper, id: "aborted" }, { signal: stop.signal });
  await client.submit({ ...sleeper, id: "aborted" });
  stop.abort(reason);
  await assert.rejects(running, reason);

  for await (const result of client.map(["pass", { ...sleeper, id: "left" }])) {
    assert.equal(result.status, "ok");
    break;
  }

  const session = client.session();
  await session.putFile("a b/ü?.txt", "x");
  await session.submit({ ...sleeper, id: "closed" });
  assert.deepEqual((await session.workspace()).entries.map((entry) => entry.path), ["a b", "a b/ü?.txt"]);
  await session.close();
  assert.deepEqual((await session.workspace()).entries, []);

  for (const id of ["aborted", "left", "closed"]) {
    assert.equal((await client.get(id)).status, "cancelled", id);
  }
});

test("each refusal has its own error", async () => {
  const spent = new mayfly.Client({ policy: "one-job", session: "spent" });
  await spent.run("pass");
  await assert.rejects(spent.run({ code: "pass", id: "second" }), { name: "QuotaSpentError", jobId: "second" });
  await assert.rejects(new mayfly.Client({ token: "wrong" }).caller(), mayfly.DeniedError);
  await assert.rejects(client.get("unknown"), mayfly.NotFoundError);
  await assert.rejects(client.cancelAll({ session: "", labels: { a: "b" } }), mayfly.InvalidError);
  await assert.rejects(client.get(".."), mayfly.InvalidError);
  await assert.rejects(client.run({ code: "", limits: { timeout_ms: NaN } }), /timeout_ms: cannot be NaN/);
  await assert.rejects(through(() => new Response("<html>")).caller(), mayfly.ProtocolError);
  await assert.rejects(through(() => Promise.reject(new TypeError("refused"))).caller(), /cannot reach .* check the URL/);
});

test("a held job is approved, and leaves its records", async () => {
  const session = "records";
  await client.putFixtures(session, { env: { WORD: "kept" } });
  const test_set = await client.putTests([{ expected: "kept" }]);
  const { id, status } = await client.submit({ code: "echo $WORD # risky", language: "bash", policy: "guarded", session, test_set });
  assert.equal(status, "held");
  await new mayfly.Client({ token: `${process.env.MAYFLY_TOKEN}-approver` }).approve(id, { reason: "read it" });
  assert.equal((await client.wait(id)).passed, true);

  assert.equal((await client.request(id)).policy, "guarded");
  assert.deepEqual((await client.jobFixtures(id)).env, (await client.fixtures(session)).env);
  await client.deleteFixtures(session);
  await assert.rejects(client.fixtures(session), mayfly.NotFoundError);
  const trail = await client.audit(id);
  assert.deepEqual(trail.map((event) => event.type), ["submitted", "approved", "started", "finished"]);
  assert.equal((await all(client.sessionAudit(session))).filter((event) => event.type === "approved").length, 1);
  assert.ok(Buffer.concat(await all(client.export(session))).includes(id));
  assert.deepEqual((await all(client.jobs({ session, limit: 1 }))).map((job) => job.id), [id]);
  assert.equal((await all(client.sessions({ limit: 1 }))).length, 1);
  assert.equal((await client.stats({ windowMs: 60_000 })).steps.length, 60);
  assert.equal((await client.policy({ name: "guarded" })).holds, true);
  assert.ok((await client.services()).queue.up && (await client.workers()).length > 0 && (await client.auditKeys()).length > 0);
});

test("a sandbox takes streams, a terminal and signals", async () => {
  await using box = await client.sandbox({ labels: { kind: "streams" } });
  await box.writeFile("/tmp/a b", Readable.from([Buffer.from("one "), Buffer.from("two")]), { mode: 0o600 });
  assert.equal(Buffer.concat(await all(box.openFile("/tmp/a b"))).toString(), "one two");
  assert.equal((await box.stat("/tmp/a b")).mode, "0600");
  assert.equal((await box.exec(["cat", "/tmp/a b", "it's"])).stdout, "one two");
  await box.remove("/tmp/a b");
  await assert.rejects(box.readFile("/tmp/a b"), mayfly.NotFoundError);

  const shell = await box.start("read; stty size; sleep 300", { terminal: { cols: 80, rows: 24 } });
  await shell.resize({ cols: 100, rows: 30 });
  await shell.write("\n");
  let seen = "";
  for await (const event of shell.events()) {
    if (event.type === "stdout" && (seen += event.data.text).includes("30 100")) {
      break;
    }
  }
  await shell.signal("SIGTERM");
  assert.equal((await shell.wait()).signal, "SIGTERM");

  await box.update({ idle_ms: 600_000 });
  assert.equal((await client.connect(box.id)).info.idle_ms, 600_000);
  assert.deepEqual((await all(client.sandboxes({ labels: { kind: "streams" } }))).map(({ id }) => id), [box.id]);
  assert.ok((await all(box.audit())).length > 0);
});

test("a webhook must be signed and recent", () => {
  const key = Buffer.from("a key of some length");
  const secret = `whsec_${key.toString("base64")}`;
  const body = JSON.stringify({ data: { id: "j1" } });
  const signed = (seconds: number) => {
    const signature = createHmac("sha256", key).update(`m1.${seconds}.${body}`).digest("base64");
    return { "Webhook-Id": "m1", "webhook-timestamp": `${seconds}`, "webhook-signature": `v1,old v1,${signature}` };
  };
  const now = Math.round(Date.now() / 1000);
  assert.deepEqual(mayfly.verifyWebhook(secret, new Headers(signed(now)), body), { id: "j1", abridged: false });
  assert.throws(() => mayfly.verifyWebhook(secret, signed(now), `${body} `), /no signature matches/);
  assert.throws(() => mayfly.verifyWebhook(secret, signed(now - 3600), body), /not within/);
  assert.throws(() => mayfly.verifyWebhook(secret, {}, body), mayfly.SignatureError);
});
