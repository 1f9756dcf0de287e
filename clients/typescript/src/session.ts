/// <reference lib="esnext.disposable" preserve="true" />
import type { Fork, Job, Snapshots, Workspace } from "./api.js";
import { invalid } from "./errors.js";
import { CLEANUP, Jobs, newID } from "./jobs.js";
import { octal, relativePath, sessionPath } from "./paths.js";
import { type CallOptions, type Content, type Transport } from "./transport.js";

export interface SessionOptions {
  /** A new one by default. */
  name?: string;
  /** Leaves its files when it is closed. */
  keep?: boolean;
}

export interface SnapshotOptions extends CallOptions {
  /** One that the session has or had: its latest by default. */
  snapshot?: string;
}

/** Jobs that share a workspace, and run in the order in which they are accepted. */
export class Session extends Jobs implements AsyncDisposable {
  readonly id: string;
  readonly #path: string;
  readonly #keep: boolean;
  readonly #unfinished = new Set<string>();

  /** @internal */
  constructor(transport: Transport, policy: string | undefined, { name, keep = false }: SessionOptions) {
    const id = name || newID();
    super(transport, { session: id, policy, workspace: true });
    this.id = id;
    this.#path = sessionPath(id);
    this.#keep = keep;
  }

  /** Writes a file, and the folders that lead to it. */
  async putFile(path: string, content: Content, { mode, signal }: CallOptions & { mode?: number } = {}): Promise<void> {
    await this.transport.bytes("PUT", this.#file(path), { content, query: { mode: octal(mode), policy: this.defaults.policy }, signal });
  }

  async getFile(path: string, { snapshot, signal }: SnapshotOptions = {}): Promise<Uint8Array> {
    return this.transport.bytes("GET", this.#file(path), { query: { snapshot }, signal });
  }

  /** Removes a file, a link or a whole folder, if it is there. */
  async deleteFile(path: string, { signal }: CallOptions = {}): Promise<void> {
    await this.transport.bytes("DELETE", this.#file(path), { signal });
  }

  /** Lists the files, folders and links, by path. */
  async workspace({ snapshot, signal }: SnapshotOptions = {}): Promise<Workspace> {
    return this.transport.json("GET", `${this.#path}/workspace`, { query: { snapshot }, signal });
  }

  /** Lists the states that the files have had. */
  async snapshots({ signal }: CallOptions = {}): Promise<Snapshots> {
    return this.transport.json("GET", `${this.#path}/snapshots`, { signal });
  }

  /** Yields the files as a tar archive. */
  archive({ snapshot, signal }: SnapshotOptions = {}): AsyncIterable<Uint8Array> {
    return this.transport.download(`${this.#path}/archive`, { query: { snapshot }, signal });
  }

  /** Returns a session that starts from this one's files. */
  async fork({ snapshot, signal, ...options }: SessionOptions & SnapshotOptions = {}): Promise<Session> {
    const copy = new Session(this.transport, this.defaults.policy, options);
    await this.transport.bytes("POST", `${copy.#path}/workspace`, { json: { session: this.id, snapshot } satisfies Fork, signal });
    return copy;
  }

  /** Cancels the unfinished jobs that this object submitted and, unless told to keep them, deletes the files. */
  async close(): Promise<void> {
    // The newest first, or each cancellation would let the next job start.
    for (const id of [...this.#unfinished].reverse()) {
      await this.withdraw(id);
    }
    if (!this.#keep) {
      await this.transport.bytes("DELETE", `${this.#path}/workspace`, CLEANUP);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  protected override prepare(job: Job | string): Job & { id: string } {
    const prepared = super.prepare(job);
    if (prepared.session !== this.id) {
      throw invalid("session", `is "${prepared.session}", in the session "${this.id}"`);
    }
    this.#unfinished.add(prepared.id);
    return prepared;
  }

  /** @internal */
  protected override ended(id: string): void {
    this.#unfinished.delete(id);
  }

  #file(path: string): string {
    return `${this.#path}/files/${relativePath(path)}`;
  }
}
