import type { JobSummary, Output, Progress, Result } from "./api.js";
import { UnreachableError } from "./errors.js";
import { type Call, Retries, type Transport, parse } from "./transport.js";

const SILENCE_MS = 50_000; // a server sends something every 15 s
const HEALTHY_MS = 2_000; // a connection that is still heard from this late renews the client's patience

/** An event of one job. The result is the last. */
export type JobEvent =
  | { type: "status"; id: string; data: Progress }
  | { type: "stdout" | "stderr"; id: string; data: Output }
  | { type: "result"; id: string; data: Result };

/** An event of many jobs. Pass the id of the last that was handled as `after`, to go on from there. */
export type WatchEvent =
  | { type: "job"; id: string; data: JobSummary }
  | { type: "result"; id: string; data: Result }
  | { type: "caught_up"; id: string; data: object };

/** @internal Yields whole lines, however they are cut into chunks. */
export async function* lines(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<string, void> {
  const decoder = new TextDecoder();
  let begun = "";
  for await (const chunk of chunks) {
    const parts = decoder.decode(chunk, { stream: true }).split("\n");
    const rest = parts.pop();
    for (const end of parts) {
      yield (begun + end).replace(/\r$/, "");
      begun = "";
    }
    begun += rest;
  }
}

/** @internal Yields the server-sent events of some types for ever. After a break it goes on from the last. */
export async function* follow<E extends { type: string }>(
  transport: Transport, path: string, types: E["type"][], call: Call, after = "",
): AsyncGenerator<E, never> {
  let retries = new Retries(transport, call);
  for (;;) {
    const headers = { accept: "text/event-stream", ...(after && { "last-event-id": after }) };
    const began = performance.now();
    let fields = new Map<string, string>(); // the data of an event is one line
    try {
      for await (const line of lines(transport.stream("GET", path, { ...call, headers, silenceMs: SILENCE_MS }))) {
        const colon = line.indexOf(":");
        if (line !== "") {
          fields.set(line.slice(0, colon), line.slice(colon + 1).trimStart());
          continue;
        }
        const { event: type = "", id = after, data } = Object.fromEntries(fields);
        if (id !== after || performance.now() - began > HEALTHY_MS) {
          retries = new Retries(transport, call);
        }
        [after, fields] = [id, new Map()];
        if (data && types.includes(type)) {
          yield { type, id, data: parse(data) } as unknown as E;
        }
      }
      throw new UnreachableError(`the events of ${transport.url} ended early`);
    } catch (failure) {
      await retries.after(failure);
    }
  }
}
