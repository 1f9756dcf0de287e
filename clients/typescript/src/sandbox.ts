/// <reference lib="esnext.disposable" preserve="true" />
import { posix } from "node:path";

import type { AuditEntry, Job, Result, SandboxEntry, SandboxInfo, SandboxList, SandboxUpdate, Terminal } from "./api.js";
import type { JobEvent } from "./events.js";
import { Jobs, newID } from "./jobs.js";
import { filePath, jobPath, octal, sandboxPath } from "./paths.js";
import type { Call, CallOptions, Content, Transport } from "./transport.js";

/** @internal For a request that may wait for a sandbox to start, or for an image to be pulled. */
export const WAKING = { silenceMs: 290_000 };

/** Shell text, or a program and its arguments, which no shell interprets. */
export type Command = string | readonly string[];

/** The other fields of a step's job. */
export type StepOptions = CallOptions & Omit<Job, "code" | "sandbox">;

export interface FileOptions extends CallOptions {
  /** Whose permissions apply: the account `user` by default. */
  user?: string;
}

/** A live sandbox, whose files, processes and variables last from job to job. */
export class Sandbox extends Jobs implements AsyncDisposable {
  readonly id: string;
  /** As of the last call that told it. */
  info: SandboxInfo;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, info: SandboxInfo) {
    super(transport, { sandbox: info.id });
    this.id = info.id;
    this.info = info;
    this.#path = sandboxPath(info.id);
  }

  /** Runs a command to its end. */
  async exec(command: Command, { signal, ...job }: StepOptions = {}): Promise<Result> {
    return this.run({ ...job, ...shell(command) }, { signal });
  }

  /** Runs code in the interpreter of its language, Python by default, which keeps its variables. */
  async cell(code: string, { signal, ...job }: StepOptions = {}): Promise<Result> {
    return this.run({ ...job, code, cell: true }, { signal });
  }

  /** Starts a command whose input stays open. */
  async start(command: Command, { signal, ...job }: StepOptions = {}): Promise<Process> {
    const { id } = await this.submit({ interactive: true, ...job, ...shell(command) }, { signal });
    return new Process(this.transport, id);
  }

  /** Returns a file's content. A relative path starts in /workspace. */
  async readFile(path: string, { user, signal }: FileOptions = {}): Promise<Uint8Array> {
    return this.transport.bytes("GET", this.#route("files", path), { ...WAKING, query: { user }, signal });
  }

  /** Yields a file's content as it comes. */
  openFile(path: string, { user, signal }: FileOptions = {}): AsyncIterable<Uint8Array> {
    return this.transport.download(this.#route("files", path), { ...WAKING, query: { user }, signal });
  }

  /** Writes a file, and the folders that lead to it. */
  async writeFile(path: string, content: Content, { user, mode, signal }: FileOptions & { mode?: number } = {}): Promise<void> {
    await this.transport.bytes("PUT", this.#route("files", path), { ...WAKING, content, query: { user, mode: octal(mode) }, signal });
  }

  /** Removes a file, a link or a whole folder. */
  async remove(path: string, { user, signal }: FileOptions = {}): Promise<void> {
    await this.transport.bytes("DELETE", this.#route("files", path), { ...WAKING, query: { user }, signal });
  }

  /** Returns what is in a folder, down to a depth of 1 by default. */
  async listFiles(path = ".", { user, depth = 1, signal }: FileOptions & { depth?: number } = {}): Promise<SandboxEntry[]> {
    const call = { ...WAKING, query: { user, depth }, signal };
    return (await this.transport.json<{ entries: SandboxEntry[] }>("GET", this.#route("entries", path), call)).entries;
  }

  /** Describes a file, a folder or a link. */
  async stat(path: string, options: FileOptions = {}): Promise<SandboxEntry> {
    return (await this.listFiles(path, { ...options, depth: 0 }))[0]!;
  }

  /** Asks how it stands, without waking it. */
  async refresh({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("GET", "", { signal });
  }

  /** Changes how long it lasts from now, or how soon it pauses by itself. */
  async update(times: SandboxUpdate, { signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("PATCH", "", { json: times, signal });
  }

  /** Saves its memory and files, and frees its node. Its next job wakes it. */
  async pause({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("POST", "/pause", { signal });
  }

  /** Wakes it. One that is lost goes back to its last snapshot. */
  async resume({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("POST", "/resume", { signal });
  }

  /** Returns independent copies, with its processes. */
  async fork(count = 1, { signal }: CallOptions = {}): Promise<Sandbox[]> {
    const copies = await this.transport.json<SandboxList>("POST", `${this.#path}/fork`, { ...WAKING, json: { count, id: newID() }, signal });
    return copies.sandboxes.map((info) => new Sandbox(this.transport, info));
  }

  /** Yields its own audit trail, oldest first. */
  audit({ signal }: CallOptions = {}): AsyncGenerator<AuditEntry, void> {
    return this.transport.pages(`${this.#path}/audit`, "events", { signal });
  }

  /** Yields, as a tar archive, the files in which its last snapshot differs from its image. */
  archive({ signal }: CallOptions = {}): AsyncIterable<Uint8Array> {
    return this.transport.download(`${this.#path}/archive`, { signal });
  }

  /** Destroys it, with its processes, files and snapshots. */
  async end({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("DELETE", "", { signal });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.end();
  }

  async #ask(method: string, part: string, call: Call): Promise<SandboxInfo> {
    this.info = await this.transport.json(method, this.#path + part, { ...WAKING, ...call });
    return this.info;
  }

  #route(collection: string, path: string): string {
    return `${this.#path}/${collection}/${filePath(posix.resolve("/workspace", path))}`;
  }
}

/** A step of a live sandbox that has been started. */
export class Process {
  /** That of its job. */
  readonly id: string;
  readonly #transport: Transport;
  readonly #jobs: Jobs;

  /** @internal */
  constructor(transport: Transport, id: string) {
    this.id = id;
    this.#transport = transport;
    this.#jobs = new Jobs(transport, {});
  }

  /** Yields its output from the start, and last its result. */
  events(options?: CallOptions): AsyncGenerator<JobEvent, void> {
    return this.#jobs.events(this.id, options);
  }

  wait(options?: CallOptions): Promise<Result> {
    return this.#jobs.wait(this.id, options);
  }

  /** Kills all that it started. */
  cancel(options?: CallOptions): Promise<Result> {
    return this.#jobs.cancel(this.id, options);
  }

  /** Sends input, and with close then ends it. */
  async write(content: Content, { close, signal }: CallOptions & { close?: boolean } = {}): Promise<void> {
    await this.#control("input", { content, query: { close }, once: true, signal });
  }

  /** Sends a signal, such as SIGINT. */
  async signal(name: string, { signal }: CallOptions = {}): Promise<void> {
    await this.#control("signal", { json: { signal: name }, once: true, signal });
  }

  async resize(size: Terminal, { signal }: CallOptions = {}): Promise<void> {
    await this.#control("resize", { json: size, signal });
  }

  #control(verb: string, call: Call): Promise<unknown> {
    return this.#transport.bytes("POST", `${jobPath(this.id)}/${verb}`, { ...WAKING, ...call });
  }
}

function shell(command: Command): Job {
  const quote = (word: string) => `'${word.replaceAll("'", `'\\''`)}'`;
  return { language: "bash", code: typeof command === "string" ? command : `exec ${command.map(quote).join(" ")}` };
}
