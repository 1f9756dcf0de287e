import { invalid } from "./errors.js";

/** The parameters of a URL. An array repeats its name, and what is undefined or empty is left out. */
export type Query = Record<string, string | number | boolean | Date | string[] | undefined>;

/** Returns a name as one part of a path. */
export function segment(field: string, name: string): string {
  if (name === "" || name === "." || name === "..") {
    throw invalid(field, `cannot be "${name}"`); // a URL would lose it, and name something else
  }
  return encodeURIComponent(name);
}

export const jobPath = (id: string): string => `/v1/jobs/${segment("id", id)}`;
export const sessionPath = (id: string): string => `/v1/sessions/${segment("session", id)}`;
export const sandboxPath = (id: string): string => `/v1/sandboxes/${segment("sandbox", id)}`;

export function filePath(path: string): string {
  const names = path.split("/").filter((name) => name !== "" && name !== ".");
  return names.map((name) => segment("path", name)).join("/");
}

/** Is as filePath, for a file of a workspace. */
export function relativePath(path: string): string {
  const escaped = filePath(path);
  if (escaped === "" || path.startsWith("/")) {
    throw invalid("path", `"${path}" must name a file, relative to the workspace`);
  }
  return escaped;
}

export function octal(mode: number | undefined): string | undefined {
  return mode?.toString(8).padStart(4, "0");
}

/** Returns the query that selects by a filter. */
export function selecting({ labels = {}, ...rest }: { labels?: Record<string, string> }): Query {
  const label = Object.entries(labels).map(([name, value]) => {
    if (name.includes("=")) {
      throw invalid("labels", `cannot select by "${name}", a name that holds =`); // other jobs could match
    }
    return `${name}=${value}`;
  });
  return { ...rest, label };
}

export function withQuery(path: string, query: Query = {}): string {
  const parameters = new URLSearchParams();
  for (const [name, given] of Object.entries(query)) {
    for (const value of [given].flat()) {
      if (value !== undefined && value !== "") {
        parameters.append(name, value instanceof Date ? value.toISOString() : String(value));
      }
    }
  }
  const text = parameters.toString();
  return text ? `${path}?${text}` : path;
}
