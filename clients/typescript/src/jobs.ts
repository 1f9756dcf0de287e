import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";

import type { Job, Result, ResultFile } from "./api.js";
import { Batcher } from "./batch.js";
import { APIError, MayflyError, NotFoundError, ProtocolError, QuotaSpentError, invalid } from "./errors.js";
import { type JobEvent, follow } from "./events.js";
import { jobPath, relativePath, segment } from "./paths.js";
import { type Call, type CallOptions, type Transport, delay } from "./transport.js";

/** @internal */
export const LONG_POLL = { wait: "30s" };
/** @internal The least between two waits, for a server that cuts them short. */
export const POLL_MS = 250;
/** @internal For a request while its caller waits to leave. */
export const CLEANUP = { patienceMs: 10_000, silenceMs: 10_000 };

const ARRIVAL_MS = 2_000; // how long an interrupted submission may take to be stored
const LOOKAHEAD = 4; // times the concurrency is how far map reads past its oldest job, so that one slow job idles no other
const FAULTS_OF_ONE_JOB = [400, 403, 409, 413, 422];

/** What map yields for a job that the server did not accept. */
export interface Refused extends Partial<Omit<Result, "status">> {
  id: string;
  status: "invalid" | "over_quota";
  reason: string;
  error: APIError;
}

export interface MapOptions extends CallOptions {
  /** The most jobs at a time: 16 by default. */
  concurrency?: number;
}

type Identified = Job & { id: string };

/** @internal */
export function newID(): string {
  return randomBytes(16).toString("hex");
}

/** Reports whether a job has its one final result. */
export function isFinal({ status }: { status: string }): boolean {
  return status !== "queued" && status !== "held" && status !== "running";
}

/** What a client, a session and a sandbox can all do. A job can be given as just its code. */
export class Jobs {
  /** @internal */
  protected readonly transport: Transport;
  /** @internal */
  protected readonly defaults: Partial<Job>;

  /** @internal */
  constructor(transport: Transport, defaults: Partial<Job>) {
    this.transport = transport;
    this.defaults = defaults;
  }

  /** Runs a job and returns its final result. Aborting the signal cancels the job. */
  async run(job: Job | string, { signal }: CallOptions = {}): Promise<Result> {
    return this.#run(this.prepare(job), signal);
  }

  /** Returns the result so far, as soon as the job is stored. */
  async submit(job: Job | string, { signal }: CallOptions = {}): Promise<Result> {
    return this.#post(this.prepare(job), { signal });
  }

  /** Returns the result so far. */
  async get(id: string, { signal }: CallOptions = {}): Promise<Result> {
    return this.#seen(await this.transport.json("GET", jobPath(id), { signal }));
  }

  /** Returns the final result. Aborting the signal leaves the job running. */
  async wait(id: string, { signal }: CallOptions = {}): Promise<Result> {
    for (;;) {
      const asked = performance.now();
      const result = await this.transport.json<Result>("GET", jobPath(id), { query: LONG_POLL, signal });
      if (isFinal(result)) {
        return this.#seen(result);
      }
      await delay(asked + POLL_MS - performance.now(), signal);
    }
  }

  /** Stops a job. One that has finished keeps its result. */
  async cancel(id: string, { signal }: CallOptions = {}): Promise<Result> {
    return this.#seen(await this.transport.json("DELETE", jobPath(id), { signal }));
  }

  /** Returns the content of one of a result's files. */
  async file(id: string, file: ResultFile, { signal }: CallOptions = {}): Promise<Uint8Array> {
    if (!file.url) {
      return Buffer.from(file.content_base64 ?? "", "base64");
    }
    // The path is made here, so that no answer can steer the token elsewhere.
    const path = file.path.startsWith("/") ? segment("path", file.path) : relativePath(file.path);
    const content = await this.transport.bytes("GET", `${jobPath(id)}/files/${path}`, { signal });
    if (content.length !== file.size) {
      throw new ProtocolError(`the file ${file.path} has ${content.length} bytes, and its result says ${file.size}`);
    }
    return content;
  }

  /** Yields a job's status and output as they come, and last its result. Leaving does not cancel the job. */
  async *events(id: string, { signal }: CallOptions = {}): AsyncGenerator<JobEvent, void> {
    for await (const event of follow<JobEvent>(this.transport, `${jobPath(id)}/events`, ["status", "stdout", "stderr", "result"], { signal })) {
      yield event;
      if (event.type === "result") {
        return;
      }
    }
  }

  /**
   * Runs many jobs, which it reads as it goes, and yields their results in order. A job that is refused
   * does not stop the others. A failure of the server, an abort or leaving the loop cancels those in flight.
   */
  async *map(
    jobs: Iterable<Job | string> | AsyncIterable<Job | string>, { concurrency = 16, signal }: MapOptions = {},
  ): AsyncGenerator<Result | Refused, void> {
    if (!Number.isInteger(concurrency) || concurrency < 1) {
      throw invalid("concurrency", `is ${concurrency}, and must be a whole number of at least 1`);
    }
    signal?.throwIfAborted();
    const left = new AbortController();
    const abort = () => left.abort(signal?.reason);
    setMaxListeners(0, left.signal);
    signal?.addEventListener("abort", abort);
    const batcher = new Batcher(this.transport, { query: LONG_POLL, signal: left.signal });
    const running = new Set<Promise<unknown>>();
    const queue: { outcome: Promise<Result | Refused>; settled: Promise<unknown> }[] = [];
    try {
      for await (const job of jobs) {
        left.signal.throwIfAborted();
        const prepared = this.prepare(job);
        const outcome = this.#run(prepared, left.signal, batcher).catch((error: unknown) => refused(prepared, error));
        const settled: Promise<unknown> = Promise.allSettled([outcome]).then(() => running.delete(settled));
        running.add(settled);
        queue.push({ outcome, settled });
        for (let oldest; (oldest = queue[0]); ) {
          if (!running.has(oldest.settled) || queue.length >= LOOKAHEAD * concurrency) {
            queue.shift();
            yield await oldest.outcome;
          } else if (running.size >= concurrency) {
            await Promise.race(running);
          } else {
            break;
          }
        }
      }
      for (const { outcome } of queue) {
        yield await outcome;
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      left.abort();
      await Promise.all(running);
    }
  }

  /** @internal Returns a job with its defaults, and the id that makes it safe to send again. */
  protected prepare(job: Job | string): Identified {
    const given = typeof job === "string" ? { code: job } : job;
    if (given.tests?.length === 0) {
      throw invalid("tests", "is empty, and no program can pass or fail that");
    }
    const stated = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));
    return { ...this.defaults, ...stated, code: given.code, id: given.id || newID() };
  }

  /** @internal Is told of each job that can no longer run. */
  protected ended(_id: string): void {}

  /** @internal Cancels a job whose submission may still be on its way. */
  protected async withdraw(id: string): Promise<void> {
    const giveUp = performance.now() + ARRIVAL_MS;
    do {
      try {
        await this.transport.bytes("DELETE", jobPath(id), CLEANUP);
        break;
      } catch (error) {
        if (!(error instanceof NotFoundError)) {
          throw error;
        }
        await delay(POLL_MS);
      }
    } while (performance.now() < giveUp);
    this.ended(id);
  }

  async #run(job: Identified, signal?: AbortSignal, batcher?: Batcher): Promise<Result> {
    signal?.throwIfAborted();
    try {
      const result = (await batcher?.submit(job)) ?? (await this.#post(job, { query: LONG_POLL, signal }));
      return isFinal(result) ? this.#seen(result) : await this.wait(job.id, { signal });
    } catch (error) {
      if (signal?.aborted) {
        await this.withdraw(job.id).catch(() => {}); // then its timeout ends it
      }
      throw naming(job, error);
    }
  }

  async #post(job: Identified, call: Call): Promise<Result> {
    try {
      return this.#seen(await this.transport.json("POST", "/v1/jobs", { ...call, json: job }));
    } catch (error) {
      if (error instanceof APIError && error.status < 500) {
        this.ended(job.id); // nothing was stored, or the id is another job's
      }
      throw naming(job, error);
    }
  }

  #seen(result: Result): Result {
    if (isFinal(result)) {
      this.ended(result.id);
    }
    return result;
  }
}

function naming(job: Identified, error: unknown): unknown {
  return error instanceof MayflyError ? Object.assign(error, { jobId: job.id }) : error;
}

/** Returns a refusal that need not hold for the next job, and throws any other error. */
function refused({ id, session, labels }: Identified, error: unknown): Refused {
  const spent = error instanceof QuotaSpentError;
  if (!(error instanceof APIError) || !(spent || FAULTS_OF_ONE_JOB.includes(error.status))) {
    throw error;
  }
  return { id, session, labels, status: spent ? "over_quota" : "invalid", reason: error.message, error };
}
