export type * from "./api.js";
export { Client, type ClientOptions, type JobFilter, type Selection, type WatchOptions } from "./client.js";
export {
  APIError, ConflictError, DeniedError, InvalidError, MayflyError, NotFoundError, ProtocolError, QuotaSpentError,
  RateLimitError, SignatureError, TooLargeError, UnavailableError, UnreachableError,
} from "./errors.js";
export type { JobEvent, WatchEvent } from "./events.js";
export { type Jobs, type MapOptions, type Refused, isFinal } from "./jobs.js";
export { type Command, type FileOptions, Process, Sandbox, type StepOptions } from "./sandbox.js";
export { Session, type SessionOptions, type SnapshotOptions } from "./session.js";
export type { CallOptions, ConnectionOptions, Content } from "./transport.js";
export { type WebhookHeaders, verifyWebhook } from "./webhook.js";
