// Runs cells in the global scope, through V8's REPL mode, which allows top-level await and
// declaring a name again. Package livewire describes the protocol.
const fs = require("fs"), inspector = require("inspector"), Module = require("module"), path = require("path");
const { finished } = require("stream/promises"), url = require("url"), util = require("util");
const { Worker } = require("worker_threads");
const { Buffer, process, setImmediate } = globalThis; // a cell may use these names for its own ends

// relay speaks the protocol on a thread of its own, from which it can stop a cell that never yields.
function relay() {
  const fs = require("fs"), inspector = require("inspector"), net = require("net"), readline = require("readline");
  const { parentPort } = require("worker_threads");
  const REQUESTS = 3, REPLIES = 4, YIELD_MS = 200;
  const session = new inspector.Session();
  session.connectToMainThread();
  let running = 0, count = 0, stopping;

  function interrupt() {
    if (!running || stopping) return;
    parentPort.postMessage({ interrupt: running });
    stopping = setInterval(() => {
      session.post("Runtime.terminateExecution");
      parentPort.postMessage({ interrupt: running }); // what it stopped may have been the last of these
    }, YIELD_MS);
  }

  readline.createInterface({ input: new net.Socket({ fd: REQUESTS, writable: false }) }).on("line", (line) => {
    const cell = JSON.parse(line);
    if (cell === "interrupt") return interrupt();
    running = ++count;
    parentPort.postMessage({ ...cell, number: running });
  });
  parentPort.on("message", ({ number, replies }) => {
    if (number !== running) return;
    for (const [kind, body] of Object.entries(replies)) fs.writeFileSync(REPLIES, `${kind} ${JSON.stringify(body)}\n`);
    if ("done" in replies) {
      clearInterval(stopping);
      running = stopping = 0;
    }
  });
}

const SOURCE = 5;
const DISPLAY = Symbol.for("Jupyter.display"), RECEIVE = Symbol.for("mayfly.receive");
const IMPORT = "$mport"; // as long as the keyword, so that columns stay true
const TEXT_BYTES = 64_000; // with the note of what is left out, within jobs.MaxCellTextBytes
const OWN_FRAMES = /\n +at [^\n{]*\(node:inspector:[^\n{]*\)(\n +at [^\n{]*[^\n{ ])*/g;
const INTERRUPTED = { name: "Interrupted", message: "the cell was interrupted", traceback: "Interrupted\n" };

const session = new inspector.Session();
const post = util.promisify(session.post).bind(session);
const worker = new Worker(`(${relay})()`, { eval: true, execArgv: [] });
let current; // the cell that runs
let givenFolder; // the latest cell's

function reply(cell, replies) {
  if (cell) worker.postMessage({ number: cell.number, replies });
}

function shorten(text) {
  const whole = Buffer.from(text), half = TEXT_BYTES / 2;
  if (whole.length <= TEXT_BYTES) return text;
  return `${whole.subarray(0, half)}\n[... ${whole.length - TEXT_BYTES} bytes left out ...]\n${whole.subarray(-half)}`;
}

function asText([type, content]) {
  if (typeof content === "string") return [type, content];
  return [type, content instanceof Uint8Array ? Buffer.from(content).toString("base64") : JSON.stringify(content)];
}

function show(cell, bundle) {
  reply(cell, { display: Object.fromEntries(Object.entries(bundle).map(asText)) });
}

// display adds a value to the cell's displays. With raw, it maps media types to content.
function display(value, { raw = false } = {}) {
  show(current, raw ? value : { "text/plain": util.inspect(value), ...value?.[DISPLAY]?.() });
}

function load(specifier, options) {
  const relative = /^\.\.?\//.test(specifier);
  return import(relative ? url.pathToFileURL(path.resolve(specifier)).href : specifier, options);
}

// withoutModuleSyntax rewrites import and export, which V8 allows only in modules and their scripts.
function withoutModuleSyntax(code) {
  if (!/\b(im|ex)port\b/.test(code)) return code;
  const edits = [], source = (node) => code.slice(node.start, node.end);
  const declare = (node) => {
    const attributes = node.attributes?.length ? `, { with: { ${node.attributes.map(source)} } }` : "";
    const loaded = `await ${IMPORT}(${source(node.source)}${attributes})`;
    const bindings = node.specifiers.map(({ type, imported, local }) =>
      type === "ImportNamespaceSpecifier" ? local.name : `{ ${imported ? source(imported) : "default"}: ${local.name} }`);
    const lines = source(node).replace(/[^\n]/g, "");
    return (bindings.length ? `const ${bindings.map((binding) => `${binding} = ${loaded}`)};` : `void ${loaded};`) + lines;
  };
  try {
    const options = { ecmaVersion: "latest", allowAwaitOutsideFunction: true, allowImportExportEverywhere: true };
    require("internal/deps/acorn/acorn-walk/dist/walk").simple(require("internal/deps/acorn/acorn/dist/acorn").parse(code, options), {
      ImportExpression: (node) => edits.push([node.start, node.start + IMPORT.length, IMPORT]),
      ImportDeclaration: (node) => edits.push([node.start, node.end, declare(node)]),
      ExportNamedDeclaration: (node) => node.declaration && edits.push([node.start, node.declaration.start, ""]),
    });
  } catch {
    return code; // V8 says what is wrong with it
  }
  edits.sort(([a], [b]) => b - a);
  return edits.reduce((text, [start, end, replacement]) => text.slice(0, start) + replacement + text.slice(end), code);
}

// local returns, in an array, the value that the inspector describes.
async function local({ objectId, value, unserializableValue }) {
  const { result } = await post("Runtime.evaluate", { expression: `globalThis[Symbol.for("${RECEIVE.description}")]`, objectGroup: "cell" });
  const received = [];
  globalThis[RECEIVE].into = received;
  await post("Runtime.callFunctionOn", {
    objectId: result.objectId, functionDeclaration: "function (value) { this.into.push(value); this.into = null }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  return received;
}

async function evaluate(cell) {
  const file = `cell-${cell.number}`, expression = `${withoutModuleSyntax(cell.code)}\n//# sourceURL=${file}`;
  const { result, exceptionDetails: thrown } = await post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" });
  const [value] = await local(thrown?.exception ?? result);
  await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  if (!thrown) return [util.types.isPromise(value) ? await value : value];
  if (value instanceof SyntaxError && !value.stack.includes(file)) {
    const last = cell.code.split("\n").length; // the comment after it is no part of the cell
    value.stack = `${value}\n    at ${file}:${thrown.lineNumber < last ? `${thrown.lineNumber + 1}:${thrown.columnNumber + 1}` : last}`;
  }
  throw value;
}

// describe returns an error without the frames below the cell's.
function describe(error) {
  const isError = util.types.isNativeError(error) || error instanceof Error;
  const { name, message } = isError ? error : { name: "Error", message: util.format("%s", error) };
  const traceback = isError ? util.inspect(error).replace(OWN_FRAMES, "") : `Uncaught ${util.inspect(error)}`;
  return { name: shorten(String(name)), message: shorten(String(message)), traceback: shorten(traceback) + "\n" };
}

// enter gives the interpreter a cell's variables, arguments, input and folder.
function enter(cell) {
  for (const [name, value] of Object.entries(cell.env)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  process.argv = [process.execPath, "cell", ...cell.args];
  const stdin = () => (cell.stdin ??= fs.createReadStream(null, { fd: 0, autoClose: false }));
  Object.defineProperty(process, "stdin", { configurable: true, enumerable: true, get: stdin });
  if (process.env.NODE_USE_ENV_PROXY) require("http").setGlobalProxyFromEnv?.(); // each cell has a proxy of its own
  if (cell.cwd !== givenFolder) process.chdir(cell.cwd);
  givenFolder = cell.cwd;
  globalThis.require = Module.createRequire(path.resolve("cell"));
}

function finish(cell, replies) {
  if (cell !== current) return; // it was interrupted
  reply(cell, replies);
  current = undefined;
}

async function run(cell) {
  current = cell;
  reply(cell, { started: null });
  try {
    enter(cell);
    const [value] = await evaluate(cell);
    if (cell.stdin?.readableFlowing) await finished(cell.stdin, { writable: false });
    await new Promise(setImmediate); // what is already due belongs to this cell
    const text = shorten(util.inspect(value));
    if (value?.[DISPLAY]) show(cell, { ...(await value[DISPLAY]()), "text/plain": text });
    finish(cell, value === undefined ? { done: 0 } : { value: text, done: 0 });
  } catch (error) {
    const terminated = error?.code === "ERR_INSPECTOR_COMMAND" && /terminated|Internal error/.test(error.message); // by version
    finish(cell, { exception: terminated ? INTERRUPTED : describe(error), done: 1 });
  }
}

fs.closeSync(SOURCE);
session.connect();
process.execArgv = [];
Object.defineProperties(globalThis, { [IMPORT]: { value: load }, [RECEIVE]: { value: {} } });
globalThis.display = display;
process.on("SIGINT", () => {}); // relay hears of it too
process.on("uncaughtException", (error) => process.stderr.write(describe(error).traceback));
worker.on("exit", () => process.exit(1));
worker.on("message", (message) => {
  if (!message.interrupt) run(message);
  else if (message.interrupt === current?.number) finish(current, { exception: INTERRUPTED, done: 1 });
});
