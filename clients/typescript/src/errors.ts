import type { Problem } from "./api.js";

/** The base of this package's errors. How a program fared is never one: it is its result's status. */
export class MayflyError extends Error {
  override name = this.constructor.name;
  /** The job that was being submitted or run. */
  jobId?: string;
}

/** No whole answer came. The job may have been accepted, so send it again only under the same id. */
export class UnreachableError extends MayflyError {}

/** The answer is not one that a Mayfly server gives. */
export class ProtocolError extends MayflyError {}

/** A webhook is not signed with the secret, or is too old. */
export class SignatureError extends MayflyError {}

/** A refusal. */
export class APIError extends MayflyError {
  readonly status: number;
  /** What is wrong with each field at fault. */
  readonly fields: Record<string, string>;
  /** How long to wait before trying again, if that can help. */
  readonly retryAfterMs: number | undefined;

  constructor(problem: Problem, retryAfterMs?: number) {
    super(problem.detail || problem.title);
    this.status = problem.status;
    this.fields = Object.fromEntries((problem.errors ?? []).map(({ field, message }) => [field, message]));
    this.retryAfterMs = retryAfterMs;
  }
}

/** 400, 415 or 422. The client also throws it, as a 422, for what it cannot send. */
export class InvalidError extends APIError {}

/** 401 or 403. */
export class DeniedError extends APIError {}

/** 404: unknown, another tenant's, or expired. */
export class NotFoundError extends APIError {}

/** 409: the id belongs to something else, or the thing is in the wrong state. */
export class ConflictError extends APIError {}

/** 413. */
export class TooLargeError extends APIError {}

/** 429 that waiting would cure, but not within the client's patience. */
export class RateLimitError extends APIError {}

/** 429 that no waiting cures. */
export class QuotaSpentError extends APIError {}

/** 502, 503 or 504, for longer than the client's patience. */
export class UnavailableError extends APIError {}

const BY_STATUS: Record<number, typeof APIError> = {
  400: InvalidError, 415: InvalidError, 422: InvalidError,
  401: DeniedError, 403: DeniedError,
  404: NotFoundError,
  409: ConflictError,
  413: TooLargeError,
  502: UnavailableError, 503: UnavailableError, 504: UnavailableError,
};

/** @internal */
export function refusal(problem: Problem, retryAfterMs?: number): APIError {
  const overQuota = retryAfterMs === undefined ? QuotaSpentError : RateLimitError;
  const kind = problem.status === 429 ? overQuota : (BY_STATUS[problem.status] ?? APIError);
  return new kind(problem, retryAfterMs);
}

/** @internal */
export function invalid(field: string, message: string): InvalidError {
  return new InvalidError({ status: 422, title: "Unprocessable Entity", detail: `${field}: ${message}`, errors: [{ field, message }] });
}
