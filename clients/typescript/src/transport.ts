import { setTimeout as sleep } from "node:timers/promises";

import type { Problem } from "./api.js";
import { APIError, ProtocolError, RateLimitError, UnavailableError, UnreachableError, invalid, refusal } from "./errors.js";
import { type Query, withQuery } from "./paths.js";

const DEFAULT_SERVER = "http://127.0.0.1:7070";
const DEFAULT_PATIENCE_MS = 90_000; // enough for a dispatcher to restart, and for a per-minute quota to refill
const FIRST_BACKOFF_MS = 50;
const LAST_BACKOFF_MS = 2_000;
const SILENCE_MS = 120_000;
const PAGE_SIZE = 1000;
const TRACEPARENT = /^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/;

/** Says where a server is, and how long to bear with it. */
export interface ConnectionOptions {
  /** MAYFLY_SERVER by default, or else http://127.0.0.1:7070. */
  server?: string;
  /** MAYFLY_TOKEN by default. */
  token?: string;
  /** How long a request is tried again after its first failure: 90 s by default. */
  patienceMs?: number;
  /** In place of the global one, for a proxy or a certificate of your own. */
  fetch?: typeof fetch;
}

export interface CallOptions {
  /** Ends the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}

/** Bytes to send. Those of an iterable can be read only once, so that request is never repeated. */
export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

/** @internal */
export interface Call extends CallOptions {
  query?: Query;
  headers?: Record<string, string>;
  json?: unknown;
  content?: Content;
  /** How long the server may say nothing. */
  silenceMs?: number;
  patienceMs?: number;
  /** The request must not take effect twice, so it is repeated only if that cannot happen. */
  once?: boolean;
}

/** @internal Paces the tries of one request. */
export class Retries {
  #giveUp: number | undefined;
  #backoff = FIRST_BACKOFF_MS;

  constructor(private readonly transport: Transport, private readonly call: Call) {}

  /** Waits until the next try, or throws the failure if there is to be none. */
  async after(failure: unknown): Promise<void> {
    const { signal, once, patienceMs = this.transport.patienceMs } = this.call;
    signal?.throwIfAborted();
    const undecided = failure instanceof UnavailableError || (failure instanceof UnreachableError && this.transport.reached);
    if (!(failure instanceof RateLimitError || (undecided && !once))) {
      throw failure;
    }
    const least = failure instanceof APIError ? (failure.retryAfterMs ?? 0) : 0;
    const pause = least + (this.#backoff * (1 + Math.random())) / 2;
    this.#backoff = Math.min(2 * this.#backoff, LAST_BACKOFF_MS);
    this.#giveUp ??= performance.now() + patienceMs;
    if (performance.now() + pause > this.#giveUp) {
      throw failure;
    }
    await delay(pause, signal);
  }
}

/** @internal Sends requests to one server. */
export class Transport {
  readonly url: string;
  readonly patienceMs: number;
  /** Until the server has answered once, a failure to connect is taken for a wrong address, and not for a restart. */
  reached = false;
  readonly #fetch: typeof fetch;
  readonly #headers: Record<string, string> = {};

  constructor(options: ConnectionOptions) {
    this.url = checkedURL(options.server || process.env.MAYFLY_SERVER || DEFAULT_SERVER);
    this.patienceMs = options.patienceMs ?? DEFAULT_PATIENCE_MS;
    this.#fetch = options.fetch ?? ((...args) => fetch(...args));
    const token = (options.token ?? process.env.MAYFLY_TOKEN ?? "").trim();
    if (!/^[ -~]*$/.test(token)) {
      throw invalid("token", "is not printable ASCII");
    }
    if (token) {
      this.#headers.authorization = `Bearer ${token}`;
    }
    const { TRACEPARENT: parent = "", TRACESTATE: state = "" } = process.env;
    if (TRACEPARENT.test(parent)) {
      Object.assign(this.#headers, { traceparent: parent }, /^[ -~]+$/.test(state) && { tracestate: state });
    }
  }

  async json<T>(method: string, path: string, call: Call = {}): Promise<T> {
    return parse(new TextDecoder().decode(await this.bytes(method, path, call)));
  }

  /** Repeats a request until it succeeds or waiting cannot help, and returns the whole answer. */
  async bytes(method: string, path: string, call: Call = {}): Promise<Uint8Array> {
    const retries = new Retries(this, call);
    for (;;) {
      try {
        return await whole(this.stream(method, path, call));
      } catch (failure) {
        if (isIterable(call.content)) {
          throw failure;
        }
        await retries.after(failure);
      }
    }
  }

  /** Yields an answer as it comes. It is asked for again only until its first byte. */
  async *download(path: string, call: Call = {}): AsyncGenerator<Uint8Array, void> {
    const retries = new Retries(this, call);
    for (let began = false; ; ) {
      try {
        for await (const chunk of this.stream("GET", path, call)) {
          began = true;
          yield chunk;
        }
        return;
      } catch (failure) {
        if (began) {
          throw failure;
        }
        await retries.after(failure);
      }
    }
  }

  /** Yields the items of a list, and fetches a page at a time. A limit in the query bounds them all. */
  async *pages<T>(path: string, member: string, { query, ...call }: Call): AsyncGenerator<T, void> {
    let left = Number(query?.limit ?? Infinity);
    for (let cursor: string | undefined; left > 0; ) {
      const size = query && { limit: Math.min(left, PAGE_SIZE) };
      const page = await this.json<Record<string, T[] | null> & { next?: string }>("GET", path, { ...call, query: { ...query, ...size, cursor } });
      const items = (page[member] ?? []).slice(0, left);
      left -= items.length;
      yield* items;
      if (!page.next) {
        return;
      }
      if (page.next === cursor) {
        throw new ProtocolError(`the cursor of ${this.url}'s list does not advance`);
      }
      cursor = page.next;
    }
  }

  /** Sends a request once, and yields the body of a successful answer. */
  async *stream(method: string, path: string, call: Call): AsyncGenerator<Uint8Array, void> {
    call.signal?.throwIfAborted();
    const request = this.#request(method, call);
    const connection = new AbortController();
    const abort = () => connection.abort(call.signal?.reason);
    const hear = async <T>(pending: Promise<T>, silenceMs = call.silenceMs ?? SILENCE_MS): Promise<T> => {
      const timer = silenceMs > 0 ? setTimeout(() => connection.abort(new Error(`it was silent for ${silenceMs} ms`)), silenceMs) : undefined;
      try {
        return await unlessAborted(pending, connection.signal);
      } catch (cause) {
        call.signal?.throwIfAborted();
        throw this.#unreachable(cause);
      } finally {
        clearTimeout(timer);
      }
    };
    call.signal?.addEventListener("abort", abort);
    let ended = false;
    try {
      const sent = this.#fetch(this.url + withQuery(path, call.query), { ...request, signal: connection.signal });
      const response = await hear(sent, isIterable(call.content) ? 0 : undefined); // an upload takes as long as its source
      this.reached = true;
      if (!response.ok) {
        throw refusalOf(response, await hear(response.text()));
      }
      const reader = response.body?.getReader();
      for (let read; reader && !(read = await hear(reader.read())).done; ) {
        yield read.value;
      }
      ended = true;
    } finally {
      call.signal?.removeEventListener("abort", abort);
      if (!ended) {
        connection.abort();
      }
    }
  }

  #request(method: string, { json, content, headers }: Call): RequestInit {
    const body = json === undefined ? content : encode(json);
    const type = json === undefined ? "application/octet-stream" : "application/json";
    const described = body === undefined ? undefined : { "content-type": type };
    // A redirect is never followed, so that no answer can steer the token or the code elsewhere.
    return { method, body, headers: { ...this.#headers, ...described, ...headers }, redirect: isIterable(body) ? "error" : "manual", duplex: "half" };
  }

  #unreachable(cause: unknown): UnreachableError {
    const what = cause instanceof Error && cause.cause instanceof Error ? cause.cause.message : String(cause);
    const advice = this.reached ? "" : ": check the URL, or start one with `mayfly serve`";
    return new UnreachableError(`cannot reach a server at ${this.url} (${what})${advice}`, { cause });
  }
}

/** @internal */
export async function delay(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(Math.max(ms, 0), undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** @internal Refuses the numbers that JSON would turn into null, which a server takes for a default. */
export function encode(document: unknown): string {
  return JSON.stringify(document, (name, value: unknown) => {
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw invalid(name, `cannot be ${value}`);
    }
    return value;
  });
}

/** @internal */
export function parse<T>(text: string): T {
  try {
    return JSON.parse(text) as T;
  } catch (cause) {
    throw new ProtocolError("the answer is not Mayfly's: check the server's URL and any proxy", { cause });
  }
}

/** @internal */
export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) {
    list.push(item);
  }
  return list;
}

/** A read of fetch's can stay pending for ever, if the abort comes just as its body ends. */
function unlessAborted<T>(pending: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort);
    pending.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
    if (signal.aborted) {
      abort();
    }
  });
}

async function whole(chunks: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  return Buffer.concat(await all(chunks));
}

function isIterable(content: Content | undefined): content is AsyncIterable<Uint8Array> {
  return typeof content === "object" && Symbol.asyncIterator in content;
}

function refusalOf({ status, headers }: Response, body: string): APIError {
  let problem: Problem = { status, title: "", detail: `HTTP ${status}, and the answer is not Mayfly's: check the server's URL and any proxy` };
  if (headers.get("content-type")?.startsWith("application/problem+json")) {
    problem = { ...parse<Problem>(body), status };
  }
  const after = headers.get("retry-after") ?? "";
  const ms = /^\d+$/.test(after) ? 1000 * Number(after) : Date.parse(after) - Date.now();
  return refusal(problem, Number.isNaN(ms) ? undefined : Math.max(ms, 0));
}

function checkedURL(text: string): string {
  if (!/^https?:\/\/[^/?#@]+(\/[^?#]*)?$/.test(text)) {
    throw invalid("server", `must be a URL like ${DEFAULT_SERVER}, with no password, query or fragment`);
  }
  return text.replace(/\/+$/, "");
}
