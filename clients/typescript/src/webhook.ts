import { createHmac, timingSafeEqual } from "node:crypto";

import type { Result } from "./api.js";
import { SignatureError, invalid } from "./errors.js";
import { parse } from "./transport.js";

/** The headers of Node's http module, or of fetch. */
export type WebhookHeaders = Record<string, string | string[] | undefined> | Iterable<[string, string]>;

/**
 * Returns the result that a webhook carries, given the request's body exactly as it came. It throws a
 * SignatureError unless that was signed with the secret within toleranceMs of now. A webhook can come
 * twice, so tell repeats by the result's id. An abridged result lacks its output, files and cases.
 */
export function verifyWebhook(
  secret: string, headers: WebhookHeaders, body: string | Uint8Array, { toleranceMs = 300_000 } = {},
): Result & { abridged: boolean } {
  const key = /^(?:whsec_)?([A-Za-z0-9+/]{2,}={0,2})$/.exec(secret.trim())?.[1];
  if (!key) {
    throw invalid("secret", "must be whsec_ and then base64");
  }
  const given = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  const header = (wanted: string): string => {
    const value = given.find(([name]) => name.toLowerCase() === wanted)?.[1];
    if (!value) {
      throw new SignatureError(`the header ${wanted} is missing`);
    }
    return [value].flat().join(" ");
  };
  const timestamp = header("webhook-timestamp");
  const mac = createHmac("sha256", Buffer.from(key, "base64")).update(`${header("webhook-id")}.${timestamp}.`).update(body);
  const expected = Buffer.from(`v1,${mac.digest("base64")}`);
  // There are several while a secret is being replaced.
  const signatures = header("webhook-signature").split(" ").map((signature) => Buffer.from(signature));
  if (!signatures.some((signature) => signature.length === expected.length && timingSafeEqual(signature, expected))) {
    throw new SignatureError("no signature matches");
  }
  if (!(Math.abs(Date.now() - 1000 * Number(timestamp)) <= toleranceMs)) {
    throw new SignatureError(`webhook-timestamp is not within ${toleranceMs} ms of now`);
  }
  const { data, abridged = false } = parse<{ data: Result; abridged?: boolean }>(Buffer.from(body).toString());
  return { ...data, abridged };
}
