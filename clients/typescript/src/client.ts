import type * as api from "./api.js";
import { invalid } from "./errors.js";
import { type WatchEvent, follow } from "./events.js";
import { Jobs, LONG_POLL, POLL_MS, newID } from "./jobs.js";
import { jobPath, sandboxPath, selecting, sessionPath } from "./paths.js";
import { Process, Sandbox, WAKING } from "./sandbox.js";
import { Session, type SessionOptions } from "./session.js";
import { type CallOptions, type ConnectionOptions, Transport, all, delay } from "./transport.js";

const MAX_WAITED = 1000; // ids in one request

export interface ClientOptions extends ConnectionOptions {
  /** For jobs and sandboxes that name none: MAYFLY_SESSION by default. */
  session?: string;
  /** For jobs and sandboxes that name none: MAYFLY_POLICY by default. */
  policy?: string;
}

/** Selects by session, and by labels that must all match. */
export interface Selection extends CallOptions {
  session?: string;
  labels?: Record<string, string>;
}

export interface JobFilter extends Selection {
  /** finished stands for any that is final. */
  status?: string;
  sandbox?: string;
  /** Only jobs that were denied something. */
  denied?: boolean;
  since?: Date;
  until?: Date;
}

export interface WatchOptions extends Selection {
  /** The id of the event to go on after. */
  after?: string;
  /** Skips the past. */
  from?: "now";
}

/** A client of one server. */
export class Client extends Jobs {
  constructor(options: ClientOptions = {}) {
    const { MAYFLY_SESSION, MAYFLY_POLICY } = process.env;
    super(new Transport(options), { session: options.session || MAYFLY_SESSION || undefined, policy: options.policy || MAYFLY_POLICY || undefined });
  }

  /** Returns a session to close. With no name it is a new one, or else the client's own, whose files are kept. */
  session(options: SessionOptions = {}): Session {
    const own = !options.name && this.defaults.session;
    return new Session(this.transport, this.defaults.policy, own ? { name: own, keep: true } : options);
  }

  /** Returns a new live sandbox, once it can take a job. */
  async sandbox(spec: api.NewSandbox = {}, { signal }: CallOptions = {}): Promise<Sandbox> {
    const json = { ...spec, id: spec.id || newID(), session: spec.session ?? this.defaults.session, policy: spec.policy ?? this.defaults.policy };
    return new Sandbox(this.transport, await this.transport.json("POST", "/v1/sandboxes", { ...WAKING, json, signal }));
  }

  /** Returns a live sandbox that exists. */
  async connect(id: string, { signal }: CallOptions = {}): Promise<Sandbox> {
    return new Sandbox(this.transport, await this.transport.json("GET", sandboxPath(id), { signal }));
  }

  /** Returns the controls of a step that has been submitted. */
  process(id: string): Process {
    return new Process(this.transport, id);
  }

  /** Yields the live sandboxes that match, the newest first. */
  sandboxes({ signal, ...filter }: Selection & { state?: api.SandboxInfo["state"]; limit?: number } = {}): AsyncGenerator<api.SandboxInfo, void> {
    return this.transport.pages("/v1/sandboxes", "sandboxes", { query: selecting(filter), signal });
  }

  /** Yields the jobs that match, the latest to be submitted or to finish first. */
  jobs({ signal, ...filter }: JobFilter & { limit?: number } = {}): AsyncGenerator<api.JobSummary, void> {
    return this.transport.pages("/v1/jobs", "jobs", { query: selecting(filter), signal });
  }

  /** Returns the summaries of jobs, once all have finished. */
  async waitAll(ids: Iterable<string>, { signal }: CallOptions = {}): Promise<api.JobSummary[]> {
    const finished: api.JobSummary[] = [];
    for (const pending = [...new Set(ids)]; pending.length > 0; ) {
      const waited = await this.#wait({ ids: pending.splice(0, MAX_WAITED), until: "all" }, signal);
      finished.push(...waited.finished);
      pending.unshift(...waited.pending);
    }
    return finished;
  }

  /** Returns as soon as one of at most 1,000 jobs has finished. */
  async waitFirst(ids: Iterable<string>, { signal }: CallOptions = {}): Promise<api.Waited> {
    return this.#wait({ ids: [...ids], until: "first" }, signal);
  }

  /** Yields what happens to the jobs that match, from the oldest that is kept. It never ends by itself. */
  watch({ signal, after, ...selection }: WatchOptions = {}): AsyncGenerator<WatchEvent, never> {
    return follow<WatchEvent>(this.transport, "/v1/events", ["job", "result", "caught_up"], { query: selecting(selection), signal }, after);
  }

  /** Cancels the unfinished jobs of a session or with some labels, and returns how many. */
  async cancelAll({ signal, ...selection }: Selection): Promise<number> {
    if (selection.session === "") {
      throw invalid("session", "is empty"); // left out, it would select every session
    }
    for (let count = 0; ; ) {
      const { cancelled, remaining } = await this.transport.json<api.Cancelled>("DELETE", "/v1/jobs", { query: selecting(selection), signal });
      count += cancelled;
      if (remaining === 0) {
        return count;
      }
      await delay(POLL_MS, signal);
    }
  }

  /** Returns the counts and the CPU time of the jobs that match. */
  async usage({ signal, ...filter }: JobFilter & { by?: "session" | `label:${string}` } = {}): Promise<api.UsageReport> {
    return this.transport.json("GET", "/v1/usage", { query: selecting(filter), signal });
  }

  /** Returns a job as the server accepted it. */
  async request(id: string, { signal }: CallOptions = {}): Promise<api.Job> {
    return this.transport.json("GET", `${jobPath(id)}/request`, { signal });
  }

  /** Returns what has become of a job's callback. */
  async delivery(id: string, { signal }: CallOptions = {}): Promise<api.Delivery> {
    return this.transport.json("GET", `${jobPath(id)}/delivery`, { signal });
  }

  /** Lets a held job run, with an approver's token. */
  async approve(id: string, { signal, ...json }: api.Decision & CallOptions = {}): Promise<api.Result> {
    return this.transport.json("POST", `${jobPath(id)}/approve`, { json, signal });
  }

  /** Ends a held job as blocked. Its submitter sees the reason. */
  async reject(id: string, { signal, reason }: CallOptions & { reason?: string } = {}): Promise<api.Result> {
    return this.transport.json("POST", `${jobPath(id)}/reject`, { json: { reason }, signal });
  }

  /** Stores test cases, and returns the id that a job's test_set takes. */
  async putTests(tests: api.Test[], { signal }: CallOptions = {}): Promise<string> {
    return (await this.transport.json<api.StoredTestSet>("POST", "/v1/test-sets", { json: { tests }, signal })).id;
  }

  /** Gives fixtures to a session's later jobs, in place of any that it had, and returns their digest. */
  async putFixtures(session: string, fixtures: api.Fixtures, { signal }: CallOptions = {}): Promise<string> {
    return (await this.transport.json<api.AttachedFixtures>("PUT", `${sessionPath(session)}/fixtures`, { json: fixtures, signal })).digest;
  }

  async fixtures(session: string, { signal }: CallOptions = {}): Promise<api.Fixtures> {
    return this.transport.json("GET", `${sessionPath(session)}/fixtures`, { signal });
  }

  /** Returns the fixtures that a job was given. */
  async jobFixtures(id: string, { signal }: CallOptions = {}): Promise<api.Fixtures> {
    return this.transport.json("GET", `${jobPath(id)}/fixtures`, { signal });
  }

  async deleteFixtures(session: string, { signal }: CallOptions = {}): Promise<void> {
    await this.transport.bytes("DELETE", `${sessionPath(session)}/fixtures`, { signal });
  }

  /** Returns a job's audit trail, oldest first. */
  async audit(id: string, { signal }: CallOptions = {}): Promise<api.AuditEntry[]> {
    return all(this.transport.pages(`${jobPath(id)}/audit`, "events", { signal }));
  }

  /** Yields the audit events of a session's jobs, oldest first. */
  sessionAudit(session: string, { signal }: CallOptions = {}): AsyncGenerator<api.AuditEntry, void> {
    return this.transport.pages(`${sessionPath(session)}/audit`, "events", { signal });
  }

  /** Yields a session as one file, which `mayfly audit --verify --trail` checks. */
  export(session: string, { signal }: CallOptions = {}): AsyncIterable<Uint8Array> {
    return this.transport.download(`${sessionPath(session)}/export`, { signal });
  }

  /** Returns the keys that the server says its trails are signed with. */
  async auditKeys({ signal }: CallOptions = {}): Promise<api.Key[]> {
    return all(this.transport.pages("/v1/audit/keys", "keys", { signal }));
  }

  /** Returns how much of its quota a session has used and has left. */
  async quota(session: string, { signal }: CallOptions = {}): Promise<api.SessionQuota> {
    return this.transport.json("GET", sessionPath(session), { signal });
  }

  /** Yields the sessions that have a job within the retention, the latest to be active first. */
  sessions({ signal, limit }: CallOptions & { limit?: number } = {}): AsyncGenerator<api.SessionSummary, void> {
    return this.transport.pages("/v1/sessions", "sessions", { query: { limit }, signal });
  }

  /** Returns the tenant's work over a window from a minute to a day: 15 minutes by default. */
  async stats({ signal, windowMs }: CallOptions & { windowMs?: number } = {}): Promise<api.Stats> {
    return this.transport.json("GET", "/v1/stats", { query: { window: windowMs && `${windowMs}ms` }, signal });
  }

  /** Returns the token's name and tenant, and whether it can approve. */
  async caller({ signal }: CallOptions = {}): Promise<api.Caller> {
    return this.transport.json("GET", "/v1/caller", { signal });
  }

  /** Returns what a job can do under a policy, with a session's mocks. Both default to the client's. */
  async policy(options: CallOptions & { name?: string; session?: string } = {}): Promise<api.Policy> {
    const { signal, name = this.defaults.policy, session = this.defaults.session } = options;
    return this.transport.json("GET", "/v1/policy", { query: { name, session }, signal });
  }

  /** Returns the live workers, by name. */
  async workers({ signal }: CallOptions = {}): Promise<api.Worker[]> {
    return all(this.transport.pages("/v1/workers", "workers", { signal }));
  }

  /** Returns whether the server reaches its queue and its quota store. */
  async services({ signal }: CallOptions = {}): Promise<api.Services> {
    return this.transport.json("GET", "/v1/services", { signal });
  }

  /** Throws unless the server can accept a job now. It asks once. */
  async ready({ signal }: CallOptions = {}): Promise<void> {
    await this.transport.bytes("GET", "/readyz", { patienceMs: 0, signal });
  }

  /** Returns once at least one of the jobs has finished. */
  async #wait(json: api.Wait, signal?: AbortSignal): Promise<api.Waited> {
    for (;;) {
      const asked = performance.now();
      const waited = await this.transport.json<api.Waited>("POST", "/v1/wait", { json, query: LONG_POLL, signal });
      if (waited.finished.length > 0) {
        return waited;
      }
      await delay(asked + POLL_MS - performance.now(), signal);
    }
  }
}
