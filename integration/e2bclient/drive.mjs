// Drives a fleet with E2B's stock SDKs. TestE2B runs it, once for each version.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { AuthenticationError, CommandExitError, NotFoundError, Sandbox, TimeoutError } from "e2b";

// Without these the SDKs would call E2B itself.
const server = process.env.E2B_API_URL;
assert.match(server, /^http:\/\/127\.0\.0\.1:\d+$/);
assert.equal(process.env.E2B_SANDBOX_URL, server);

const version = process.argv[2];
const stranger = { apiKey: process.env.STRANGER_KEY };
const long = { timeoutMs: 600_000 };

const prints = async (box, command, want, options) =>
  assert.equal((await box.commands.run(command, { ...long, ...options })).stdout, want);
const listed = async (query, options) => (await Sandbox.list({ query, ...options }).nextItems()).map((box) => box.sandboxId);

async function until(holds) {
  while (!(await holds())) await sleep(20);
}

async function control(box) {
  const info = await box.getInfo();
  assert.deepEqual([info.state, info.templateId, info.metadata], ["running", "code-interpreter-v1", { version, note: "a b&c=%" }]);
  assert.deepEqual(await listed({ metadata: { version, note: "a b&c=%" } }), [box.sandboxId]);
  assert.deepEqual(await listed({ metadata: { version, note: "other" } }), []);

  await box.setTimeout(7_200_000);
  const later = (await box.getInfo()).endAt;
  assert.ok(later > info.endAt);
  const again = await Sandbox.connect(box.sandboxId, { timeoutMs: 1000 });
  assert.deepEqual((await again.getInfo()).endAt, later, "connecting shortened the timeout");
  await prints(again, "echo $WHO", "agent\n");

  await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), AuthenticationError);
  await assert.rejects(Sandbox.create("registry.invalid/other:1"), /policy/);
  await assert.rejects(Sandbox.create({ network: { allowOut: ["tool.example"] } }), /does not support/);
  await assert.rejects(box.getMetrics(), /does not support/);

  assert.deepEqual(await listed({}, stranger), []);
  assert.equal(await Sandbox.kill(box.sandboxId, stranger), false);
  await assert.rejects(Sandbox.connect(box.sandboxId, stranger), NotFoundError);
}

async function commands(box) {
  await prints(box, "whoami; pwd; echo $HOME", "user\n/home/user\n/home/user\n");
  await prints(box, "whoami; pwd; echo $X", "root\n/tmp\n1\n", { user: "root", cwd: "/tmp", envs: { X: "1" } });
  await assert.rejects(box.commands.run("echo oops >&2; exit 3", long), (error) => {
    assert.ok(error instanceof CommandExitError);
    assert.deepEqual([error.exitCode, error.stderr], [3, "oops\n"]);
    return true;
  });
  await assert.rejects(box.commands.run("sleep 1000", { timeoutMs: 200 }), TimeoutError);
  await assert.rejects(box.commands.run("echo forbidden", long), /blocked/);

  let heard = "";
  const cat = await box.commands.run("cat", { ...long, background: true, stdin: true, onStdout: (text) => (heard += text) });
  await box.commands.sendStdin(cat.pid, "for");
  await until(() => heard === "for");
  await assert.rejects(box.commands.sendStdin(cat.pid, "bidden"), /blocks/);
  assert.equal((await box.commands.list()).find(({ pid }) => pid === cat.pid).args.at(-1), "cat");
  await cat.disconnect();
  const again = await box.commands.connect(cat.pid, long);
  if (version === "current") {
    const input = box.commands.streamInput(cat.pid);
    await input.send("ward");
    await input.close();
  } else {
    await box.commands.sendStdin(cat.pid, "ward");
  }
  await box.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "forward");

  const sleeper = await box.commands.run("sleep 1000", { ...long, background: true });
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), CommandExitError);
  assert.equal(await sleeper.kill(), false);
}

async function terminal(box) {
  let screen = "";
  const shell = await box.pty.create({ ...long, cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
  await box.pty.resize(shell.pid, { cols: 100, rows: 30 });
  await box.pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
  await shell.wait();
  assert.match(screen, /30 100/);
}

async function files(box) {
  assert.equal(await box.files.makeDir("work"), true);
  assert.equal(await box.files.makeDir("work"), false);
  const changes = [];
  const watch = await box.files.watchDir("work", ({ type, name }) => changes.push(`${type} ${name}`), { ...long, recursive: true });
  assert.equal((await box.files.write("work/a.txt", "héllo")).path, "/home/user/work/a.txt");
  await until(() => changes.includes("write a.txt"));
  assert.equal(changes[0], "create a.txt");
  await watch.stop();

  const bytes = Uint8Array.from({ length: 600_000 }, (_, i) => i % 251);
  await box.files.write([{ path: "work/sub/b.bin", data: bytes.buffer }, { path: "~/work/empty", data: "" }]);
  await box.files.write("work/packed", "in gzip", { gzip: true });
  assert.deepEqual(await box.files.read("work/sub/b.bin", { format: "bytes" }), bytes);
  assert.equal(await box.files.read("work/empty"), "");
  await prints(box, "cat work/a.txt work/packed", "hélloin gzip");

  const moved = await box.files.rename("work/a.txt", "work/new/c.txt");
  assert.deepEqual([moved.name, moved.type, moved.size, moved.permissions, moved.owner], ["c.txt", "file", 6, "-rw-r--r--", "user"]);
  const names = (await box.files.list("work", { depth: 2 })).map(({ name }) => name);
  assert.deepEqual(names, ["empty", "new", "c.txt", "packed", "sub", "b.bin"]);
  await prints(box, "ln -s new work/link", "");
  const link = await box.files.getInfo("work/link");
  assert.deepEqual([link.type, link.symlinkTarget], [version === "current" ? "symlink" : "dir", "/home/user/work/new"]);
  await box.files.remove("work");
  assert.equal(await box.files.exists("work"), false);

  await assert.rejects(box.files.read("work/a.txt"), NotFoundError);
  await box.files.write("/app/mine", "x");
  await box.files.write("/app/roots", "x", { user: "root" });
  await prints(box, "stat -c %U /app /app/*", "user\nuser\nroot\n");
  await assert.rejects(box.files.write("script", "forbidden"), /blocks/);
}

async function cells(box) {
  const run = (code, options) => box.runCode(code, { ...long, ...options });
  const first = await run("\n  x = 41\n  print('out', end='')\n  x + 1\n");
  assert.deepEqual([first.text, first.logs.stdout.join(""), first.error], ["42", "out", undefined]);
  const failed = await run("1 / 0");
  assert.deepEqual([failed.error.name, failed.error.value, failed.logs.stderr], ["ZeroDivisionError", "division by zero", []]);
  assert.match(failed.error.traceback, /1 ?\/ ?0/);
  await assert.rejects(run("import time; time.sleep(1000)", { timeoutMs: 500 }), TimeoutError);
  assert.equal((await run("x")).text, "41");
  await assert.rejects(run("'forbidden'"), /403/);

  const figure = // matplotlib takes seconds to load, so one version does without
    version === "current"
      ? "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
      : "class Chart:\n  def _repr_png_(self): return b'\\x89PNG'\nChart()";
  const chart = (await run(figure)).results.find(({ png }) => png);
  assert.equal(Buffer.from(chart.png, "base64").toString("latin1", 1, 4), "PNG");

  const context = await box.createCodeContext({ language: "js", cwd: "/tmp" });
  assert.equal((await run("var y = process.cwd(); y", { context })).text, "/tmp");
  assert.ok((await box.listCodeContexts()).some(({ id, language }) => id === context.id && language === "javascript"));
  await box.restartCodeContext(context);
  assert.equal((await run("y", { context })).error.name, "ReferenceError");
  await box.removeCodeContext(context);
  await assert.rejects(run("1", { context }), NotFoundError);
}

async function portsAndPause(box) {
  const get = (token) =>
    fetch(`${server}/page`, { headers: { "E2b-Sandbox-Id": box.sandboxId, "E2b-Sandbox-Port": "8000", "E2b-Traffic-Access-Token": token } });
  await box.files.write("page", "served");
  const serving = await box.commands.run("python3 -m http.server 8000", { timeoutMs: 0, background: true });
  await until(async () => (await get(box.trafficAccessToken)).ok);
  assert.equal((await get("")).status, 401);
  assert.match(box.getHost(8000), new RegExp(`^8000-${box.sandboxId}\\.localhost:`));
  await serving.disconnect();

  assert.equal(await box.pause(), true);
  assert.equal(await box.pause(), false);
  assert.equal(await box.isRunning(), false);
  assert.deepEqual(await listed({ state: ["paused"], metadata: { version } }), [box.sandboxId]);
  await box.connect(long);
  assert.equal(await box.isRunning(), true);
  assert.equal(await (await get(box.trafficAccessToken)).text(), "served");
  assert.equal((await box.runCode("x", long)).text, "41");
}

// The policy mocks one host and allows no other.
async function networkAndTimeout() {
  const call = "curl -s -o /dev/null -w '%{http_code}' http://$0; true";
  const open = await Sandbox.create({ ...long, allowInternetAccess: true });
  await prints(open, call.replace("$0", "tool.example"), "200");
  await prints(open, call.replace("$0", "other.example"), "403");
  await assert.rejects(Sandbox.create(), /quota/);
  await open.setTimeout(1000);
  await until(async () => !(await open.isRunning()));
  await assert.rejects(open.commands.run("true"));
}

const box = await Interpreter.create({
  timeoutMs: 3_600_000,
  envs: { WHO: "agent" },
  metadata: { version, note: "a b&c=%" },
});
for (const part of [control, commands, terminal, files, cells, portsAndPause, networkAndTimeout]) {
  console.log(part.name);
  await part(box);
}
assert.equal(await Sandbox.kill(box.sandboxId), true);
assert.equal(await box.isRunning(), false);
await assert.rejects(Sandbox.connect(box.sandboxId), NotFoundError);
console.log("all is well");
process.exit(); // the interpreter's SDK leaves a timer of a minute behind each refusal
