// Drives Mayfly with the official TypeScript client, and exits with 0 if all is well.
//
//   drive.js stdio MAYFLY ARGS...    MAYFLY_TOKEN, if set, is passed on
//   drive.js http URL                with MAYFLY_TOKEN

import assert from "node:assert/strict";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport, getDefaultEnvironment } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { CallToolResultSchema } from "@modelcontextprotocol/sdk/types.js";

interface Answer {
  text: string;
  images: Buffer[];
  failed: boolean;
}

const [kind, target, ...args] = process.argv.slice(2);
const patience = { timeout: 120_000 };

function transport(token: string): Transport {
  if (kind === "stdio") {
    return new StdioClientTransport({ command: target, args, env: { ...getDefaultEnvironment(), MAYFLY_TOKEN: token } });
  }
  return new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });
}

async function connect(token: string): Promise<Client> {
  const client = new Client({ name: "drive", version: "1" });
  await client.connect(transport(token), patience);
  return client;
}

async function call(client: Client, name: string, input: Record<string, unknown>): Promise<Answer> {
  const result = CallToolResultSchema.parse(await client.callTool({ name, arguments: input }, undefined, patience));
  const answer: Answer = { text: "", images: [], failed: result.isError === true };
  for (const part of result.content) {
    if (part.type === "text") {
      answer.text += part.text;
    } else if (part.type === "image") {
      assert.equal(part.mimeType, "image/png");
      answer.images.push(Buffer.from(part.data, "base64"));
    }
  }
  return answer;
}

async function succeeds(client: Client, name: string, input: Record<string, unknown>): Promise<Answer> {
  const answer = await call(client, name, input);
  assert.ok(!answer.failed, answer.text);
  return answer;
}

async function fails(client: Client, input: Record<string, unknown>, why: RegExp): Promise<void> {
  const answer = await call(client, "run_code", input);
  assert.ok(answer.failed, answer.text);
  assert.match(answer.text, why);
  assert.ok(answer.text.length < 10_000, `${answer.text.length} characters`);
}

function assertOnePNG(answer: Answer): void {
  assert.equal(answer.images.length, 1, answer.text);
  assert.equal(answer.images[0].toString("latin1", 1, 4), "PNG");
}

async function analyse(client: Client): Promise<void> {
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), ["edit_file", "list_files", "read_file", "run_code", "write_file"]);
  assert.match(tools.find((tool) => tool.name === "run_code")?.description ?? "", /python[^]*at most 90000[^]*Network: none/);

  await succeeds(client, "write_file", { path: "data/in.csv", content: "1\n2\n3\n" });
  const sum = "n = sum(map(int, open('data/in.csv')))\nopen('sum.txt', 'w').write(f'Σ={n}')\nprint(n)";
  assert.match((await succeeds(client, "run_code", { code: sum })).text, /^ok.*\nstdout:\n6$/);
  await fails(client, { code: "#".repeat(9 << 20) }, /^Not done: .* limit of 8 MiB/);
  assert.match((await succeeds(client, "run_code", { code: "" })).text, /^ok/);
  assert.equal((await succeeds(client, "read_file", { path: "/workspace/sum.txt" })).text, "Σ=6");
  assert.equal((await succeeds(client, "list_files", {})).text, "data/\ndata/in.csv (6 bytes)\nsum.txt (4 bytes)");

  const plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.savefig('saved.png')\nplt.show()";
  assertOnePNG(await succeeds(client, "run_code", { code: plot, timeout_ms: 90_000 }));
  assertOnePNG(await succeeds(client, "read_file", { path: "saved.png" }));
  assert.deepEqual((await succeeds(client, "run_code", { code: "pass" })).images, []);

  const noisy = "import sys\nprint('noise\\n' * 100_000, file=sys.stderr)\n1 / 0";
  await fails(client, { code: noisy }, /^failed: exit code 1[^]*left out[^]*ZeroDivisionError: division by zero$/);
  await fails(client, { code: "while True: pass", timeout_ms: 200 }, /^timeout: .*raise timeout_ms/);
  await fails(client, { code: "1", language: "cobol" }, /^Invalid input.*choose from.*python/);
}

const token = process.env.MAYFLY_TOKEN ?? "";
const client = await connect(token);
const errors: Error[] = []; // such as a line on stdout that is not the protocol
client.onerror = (error) => errors.push(error);
try {
  await analyse(client);
  if (token !== "") {
    const other = await connect(token);
    const { text } = await succeeds(other, "list_files", {});
    await other.close();
    assert.equal(text, "The workspace is empty.");
    await assert.rejects(connect("not-" + token), kind === "stdio" ? /Connection closed/ : /the token is not known/);
  }
  assert.deepEqual(errors, []);
} finally {
  await client.close();
}
console.log("all is well");
