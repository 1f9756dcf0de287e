import type { BatchAnswer, Job, Result } from "./api.js";
import { lines } from "./events.js";
import { type Call, type Transport, encode, parse } from "./transport.js";

const MAX_JOBS = 256;
const MAX_CHARACTERS = 1 << 20;
const LINGER_MS = 2;

interface Member {
  line: string;
  answer(result?: Result): void;
}

/** @internal Gathers submissions into requests of POST /v1/batch. */
export class Batcher {
  #next: Member[] = [];
  #size = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly transport: Transport, private readonly call: Call) {}

  /** Returns nothing if the batch did not accept the job. Sending it alone then finds out why. */
  submit(job: Job): Promise<Result | undefined> {
    const line = encode(job);
    if (this.#next.length === MAX_JOBS || this.#size + line.length > MAX_CHARACTERS) {
      this.#flush();
    }
    this.#size += line.length;
    this.#timer ??= setTimeout(() => this.#flush(), LINGER_MS);
    return new Promise((answer) => this.#next.push({ line, answer }));
  }

  #flush(): void {
    clearTimeout(this.#timer);
    void this.#send(this.#next);
    [this.#next, this.#size, this.#timer] = [[], 0, undefined];
  }

  async #send(members: Member[]): Promise<void> {
    const call = { ...this.call, headers: { "content-type": "application/x-ndjson" }, content: members.map(({ line }) => line).join("\n") };
    try {
      for await (const line of members.length > 1 ? lines(this.transport.stream("POST", "/v1/batch", call)) : []) {
        const { index, result } = parse<BatchAnswer>(line);
        members[index]?.answer(result);
      }
    } catch {
      // Each job that has no answer meets the failure alone.
    }
    members.forEach((member) => member.answer());
  }
}
