// The documents of the HTTP API. Generated from the code by: go test ./integration -run TestDocsGenerated -update

export type Status = "queued" | "held" | "running" | "ok" | "failed" | "compile_error" | "timeout" | "out_of_memory" | "blocked" | "over_quota" | "cancelled" | "expired" | "checker_error" | "fleet_error";

export interface Activity {
  kind: "exec" | "read" | "write" | "delete" | "connect";
  /** An absolute path with its links resolved, or an address. A folder's ends with a slash. */
  target: string;
  /** On an exec: the arguments, from the program's name on. */
  command?: string;
  /** The call, where that is not the plain one of its kind. A new name counts as a read of the old. */
  via?: "rename" | "link" | "chmod" | "mount";
  /** Why the attempt failed, such as ENOENT. */
  error?: string;
  /** The entry stands for every read of installed code beneath the target. */
  folded?: boolean;
}

export interface AttachedFixtures {
  /** SHA-256 of the fixtures, as in the audit trail of each job that gets them. */
  digest: string;
}

export interface AuditChecker {
  /** Whether it is an interactor. */
  interactive?: boolean;
  language: string;
  code_sha256: string;
  files?: number;
  limits: Limits;
  /** In a language that has a compiler. */
  compile_limits?: Limits;
}

export interface AuditEntry {
  type: "submitted" | "approved" | "started" | "called" | "observed" | "faulted" | "interrupted" | "finished" | "created" | "resumed" | "snapshotted" | "paused" | "lost" | "rolled_back" | "updated" | "accessed" | "ended";
  /** Position in the job's trail, from 0. */
  index: number;
  /** Hash of the event before. */
  prev?: string;
  time: string;
  /** The dispatcher or worker that wrote the event. */
  node: string;
  tenant: string;
  session: string;
  job: string;
  /** Attempts spent so far. */
  attempt?: number;
  /** Calls denied so far, in all attempts. */
  denials?: number;
  /** Who asked for this, on submission, approval, rejection and cancellation. */
  actor?: string;
  reason?: string;
  /** Digest of the image on which an attempt starts. */
  image?: string;
  /** Digest of the job or result stored with the event. */
  payload_sha256?: string;
  /** On a submission: earlier jobs of its session. */
  follows?: AuditLink[];
  /** On the approval of a job with a workspace: the only files that it may start from, or none for a session that has none. */
  snapshot?: string;
  /** On a called event. */
  call?: Call;
  /** On a called or observed event: when its attempt started. */
  since?: string;
  /** On an observed event: what the program has done since the last. A repeat is left out. */
  activity?: Activity[];
  /** On an observed event: the bound that was reached, beyond which entries are dropped. */
  incomplete?: string;
  /** On the last observed event of a run. Without it, the end of the record is missing. */
  closes?: boolean;
  /** On the first event, on an approval, and again on the last, which can outlive it. */
  request?: AuditRequest;
  /** On the last event, and on an attempt that had a sandbox and gave no verdict. */
  outcome?: AuditOutcome;
  /** On the events of a live sandbox's own trail, where job is the sandbox's id. */
  sandbox?: AuditSandboxEvent;
  seal: AuditSeal;
}

export interface AuditLink {
  job: string;
  /** Of the job's submitted event. */
  sha256: string;
  /** Of that event, which tells whether the retention has dropped it. */
  time: string;
}

export interface AuditOutcome {
  status?: Status;
  exit_code?: number;
  signal?: string;
  passed?: boolean;
  usage: Usage;
  compile_usage?: Usage;
  sandbox?: SandboxIdentity;
  unenforced?: string[];
  workspace?: Saved;
  /** Digest of the image of the job's checker or interactor. */
  checker_image?: string;
  checker_usage?: Usage;
}

export interface AuditRequest {
  time: string;
  /** Digest of the job as it was sent. */
  job_sha256: string;
  code_sha256: string;
  stdin_sha256?: string;
  files?: number;
  language: string;
  policy: string;
  isolation: string;
  priority: string;
  limits: Limits;
  deadline?: string;
  labels?: Record<string, string>;
  /** In a language that has a compiler. */
  compile_limits?: Limits;
  /** How many test cases the job has. */
  tests?: number;
  /** Whether the job asks for files. */
  collects?: boolean;
  /** Whether a probe of mayfly doctor takes the place of the code. */
  probe?: boolean;
  /** Whether its trail holds what the program does, in observed events. */
  record?: boolean;
  /** The full name of the image that the job or its sandbox names. */
  image?: string;
  /** The live sandbox that the job runs in. */
  step?: AuditSandboxStep;
  /** Whether it needs a live sandbox: that one, or one that is made for it alone. */
  live?: boolean;
  cell?: boolean;
  user?: string;
  /** The function that each case calls. */
  function?: string;
  /** The job's checker or interactor. */
  checker?: AuditChecker;
  /** The host and port to which the result is posted. */
  callback_host?: string;
  /** The folders that the program can write; all three when left out. */
  writable?: string[];
  /** Whether files in those three folders cannot be executed. */
  noexec?: boolean;
  /** The bounds of the session's files, if the job uses them. */
  workspace?: AuditWorkspaceLimits;
  /** What the job can reach, if it has a proxy. */
  network?: Network;
  /** Digest of the session's fixtures, if it had any. */
  fixtures_sha256?: string;
  /** Changes whenever fixtures are attached, which starts their counts again. */
  fixtures_attachment?: string;
  /** Digest of the policy's mocks, seed and cap on calls. */
  mocks_sha256?: string;
  /** What the policy's patterns made of the job, unless they let it pass. */
  guard?: Ruling;
  /** When a held job expires. */
  held_until?: string;
  /** Of a held job: the name of the token that cannot approve it. */
  submitter?: string;
  max_attempts: number;
  quota?: Quota;
  tenant_quota?: Quota;
  traceparent?: string;
  tracestate?: string;
}

export interface AuditSandboxEvent {
  id: string;
  /** On the first event. */
  spec?: AuditSandboxSpec;
  /** On each event that changes it. */
  standing?: AuditStanding;
  /** On an accessed event. */
  file?: FileChange;
  /** On an accessed event. */
  port?: number;
}

export interface AuditSandboxSpec {
  /** Digest of the request as it was sent. */
  request_sha256: string;
  /** The sandbox that it was forked from. */
  parent?: string;
  policy: string;
  isolation: string;
  image?: string;
  limits: Limits;
  labels?: Record<string, string>;
  /** Whether what its programs do is recorded. */
  record?: boolean;
  /** Narrows the policy's allowlist for all its jobs. */
  egress?: string[];
  /** Narrows the policy's credentials likewise. */
  credentials?: string[];
  /** How far its policy lets its lifetime be extended. */
  latest_end: string;
  /** The parent's snapshot that it started from. */
  parent_snapshot?: string;
}

export interface AuditSandboxStep {
  sandbox: string;
  /** The sandbox's, when the job was accepted. It does not run after another. */
  rollbacks?: number;
  /** Whether the job only starts or resumes the sandbox. */
  wake?: boolean;
  /** That of a cell. */
  context?: string;
}

export interface AuditSeal {
  /** The event as the exact bytes that were hashed and signed. */
  signed: string;
  /** The signer's Ed25519 public key. */
  key: string;
  signature: string;
}

export interface AuditStanding {
  state: "running" | "paused" | "ended" | "lost";
  /** Why it came to this state. */
  reason?: string;
  /** Where it is running. */
  worker?: string;
  /** When it came to this state, by the clock of the node that said so. */
  since: string;
  expires: string;
  idle_ms: number;
  snapshot?: string;
  snapshot_time?: string;
  /** How often it has gone back to a snapshot after a loss. */
  rollbacks?: number;
  /** The fixtures_attachment whose files it had been given by its latest snapshot. */
  planted?: string;
}

export interface AuditWorkspaceLimits {
  max_bytes: number;
  idle_ms: number;
}

export interface BatchAnswer {
  /** The job's place in the request, from 0. */
  index: number;
  /** The job is accepted. The result is final, unless the wait ended first. */
  result?: Result;
  problem?: Problem;
  /** With a problem, the seconds after which sending the job again may help. */
  retry_after?: number;
}

export interface Call {
  decision: "allowed" | "denied" | "mocked";
  /** Why it was denied. */
  reason?: string;
  host: string;
  port: number;
  /** Those that were checked, and that alone may be dialled. */
  addresses?: string[];
  /** The name of the credential that it asked for or used. */
  credential?: string;
  /** The mock that answered. */
  mock?: string;
  /** Of a mock's response. */
  status?: number;
  /** CONNECT for a tunnel, of whose requests the proxy sees nothing. */
  method?: string;
  /** With the query. */
  path?: string;
  headers?: Record<string, string>;
  body?: string;
  /** A body that is not text. */
  body_base64?: string;
  /** Whether the request had more than is recorded here. */
  truncated?: boolean;
}

export interface Caller {
  tenant: string;
  /** Of the token. Left out for a caller who needs none and has none. */
  name?: string;
  /** Whether they can approve and reject held jobs. */
  approves: boolean;
}

export interface Cancelled {
  /** The jobs that this request ended. */
  cancelled: number;
  /** Those that it had no time for. Send it again until there are none. */
  remaining: number;
}

export interface Checker {
  /** A language that the fleet offers; python when left out. */
  language?: string;
  /** Its source. */
  code: string;
  /** Files to place in its workspace, which the program cannot see. */
  files?: File[];
  /** These follow the input file, the answer file and the feedback folder. */
  args?: string[];
  /** Afresh for each test case. */
  limits?: Limits;
  /** For its compiler, which runs at most once for the job. */
  compile_limits?: Limits;
}

export interface CheckerResult {
  /** Digest of its language's image. */
  image: string;
  /** How its compiler fared, unless its language has none or the worker had it built already. */
  compile?: Step;
  /** Summed over test cases, and without its compiler's. */
  usage: Usage;
  /** How it ended, if that gave the job the status checker_error. */
  failure?: Step;
  /** What it had written to judgemessage.txt by then. */
  message?: string;
}

export interface Credential {
  name: string;
  host: string;
  /** Where a program gets a token. Left out if the proxy sets the header unasked. */
  token_url?: string;
  /** The header that carries the token. */
  header: string;
  /** The token is sent as the password of Basic authentication. */
  basic?: boolean;
}

export interface Decision {
  /** Kept in the audit trail. That of a rejection is in the job's result too. */
  reason?: string;
  /** The snapshot of the job's workspace that the approver saw, or none. The approval is a 409 if the session has another, or if this is left out and the files have changed since the job was submitted. */
  snapshot?: string;
}

export interface Delivery {
  status: "pending" | "delivered" | "failed";
  /** The webhook-id header of every attempt. */
  webhook_id?: string;
  attempts: number;
  last_attempt?: string;
  next_attempt?: string;
  /** Of the last attempt's answer, if it had one. */
  http_status?: number;
  /** Why the last attempt failed. */
  reason?: string;
}

export interface Egress {
  host: string;
  private?: boolean;
}

export interface Entry {
  /** Relative to the workspace. */
  path: string;
  type: "file" | "dir" | "link";
  size: number;
  /** The permissions in octal, such as 0644. */
  mode: string;
  /** What a link says. The server never follows it. */
  target?: string;
}

export interface Exception {
  name: string;
  message: string;
  traceback: string;
}

export interface FieldProblem {
  field: string;
  message: string;
}

export interface File {
  /** Relative to the workspace, with forward slashes. */
  path: string;
  content?: string;
  /** Content that is not text. */
  content_base64?: string;
}

export interface FileChange {
  path: string;
  op: "create" | "write" | "remove" | "rename" | "chmod" | "read";
}

export interface FixtureFile {
  /** Relative to the workspace, with forward slashes. */
  path: string;
  content?: string;
  /** Content that is not text. */
  content_base64?: string;
}

export interface Fixtures {
  /** The first that matches answers. They come before the policy's. */
  mocks?: Mock[];
  /** Decides the picks of random. */
  seed?: number;
  /** The most calls that the session may make to mocked hosts. */
  max_calls?: number;
  /** Placed in each job's workspace, unless the job has a file at that path. A session's saved workspace gets each once. */
  files?: FixtureFile[];
  /** Set for each job, unless the job sets that variable. */
  env?: Record<string, string>;
  /** Secrets that the rest holds, by name. The console points out where they turn up, and no job is given this list. */
  canaries?: Record<string, string>;
  /** Record the activity of each job, as if it had asked. */
  record?: boolean;
}

export interface Fork {
  /** A session of the same tenant. */
  session: string;
  /** A snapshot that this session has or had; its latest when left out. */
  snapshot?: string;
}

export interface HostTraffic {
  host: string;
  port: number;
  decision: "allowed" | "denied" | "mocked";
  /** Why the first of them was denied. */
  reason?: string;
  calls: number;
}

export interface Job {
  /** Submitting the same job under the same id returns the first. Generated when left out. */
  id?: string;
  /** Scope of quotas and audit. */
  session?: string;
  /** A language that the fleet offers; python when left out. */
  language?: string;
  /** The program's source, or for wasm its module in base64. */
  code: string;
  /** Standard input. */
  stdin?: string;
  /** Standard input that is not text. */
  stdin_base64?: string;
  /** The program's arguments. No shell sees them. */
  args?: string[];
  /** Environment variables. */
  env?: Record<string, string>;
  /** Files to place in the workspace. */
  files?: File[];
  /** Patterns, such as *.png or out/**, of workspace files to return. */
  collect?: string[];
  /** Let files and collect also name paths under /tmp and /dev/shm. Not with workspace. */
  absolute_paths?: boolean;
  /** Start from the session's files, and save them afterwards. Such jobs of one session run one at a time, in order. */
  workspace?: boolean;
  /** Let the runtime buffer output, which is faster but loses the end of it if a limit kills the program. Jobs with tests always do. */
  buffered?: boolean;
  /** For the program, and afresh for each test case. */
  limits?: Limits;
  /** For the compiler, in a language that has one. */
  compile_limits?: Limits;
  /** Cases to run the program on, in place of one run. */
  tests?: Test[];
  /** The id of stored cases, in place of tests. */
  test_set?: string;
  /** How a case's output is held against its expected one; lines when left out. */
  compare?: "lines" | "exact" | "tokens" | "float";
  /** The absolute or relative error that float allows; 1e-6 when left out. */
  tolerance?: number;
  /** The function that each case calls, such as add or Solution.add, in python or javascript. */
  function?: string;
  /** A program that reads each case's output and judges it, in place of compare. */
  checker?: Checker;
  /** A program that talks with the job's in each case and judges it. Only it gets the case's stdin and expected. */
  interactor?: Checker;
  /** Run no case after the first that fails. */
  fail_fast?: boolean;
  /** The operator's policy to run under. */
  policy?: string;
  /** Narrows the policy's allowlist to these hosts. Empty, it denies all. */
  egress?: string[];
  /** Narrows the policy's credentials to these. */
  credentials?: string[];
  /** Narrows the policy's writable folders to these, of /workspace, /tmp and /dev/shm. Empty, none is writable. */
  writable?: string[];
  /** No file in those three folders can be executed or loaded as a library. */
  noexec?: boolean;
  /** Put what the program runs, reads, writes, deletes and connects to in its trail. Only the gvisor backend can. */
  record?: boolean;
  /** The weakest isolation that may run the job. */
  isolation?: "container" | "gvisor-shared" | "gvisor" | "vm";
  /** An image that the policy's images allows. Or the digest that the language's own must have, as in a result's sandbox.image: on any other the job is blocked. */
  image?: string;
  priority?: "interactive" | "batch";
  /** The latest start. */
  deadline?: string;
  /** Bounds retries after faults of the fleet. */
  max_attempts?: number;
  /** Run the probe of mayfly doctor that args names, in place of the code. */
  probe?: boolean;
  /** A URL to which the final result is posted. The operator must have allowed its host. */
  callback?: string;
  /** Copied to the result. */
  labels?: Record<string, string>;
  /** The id of the live sandbox to run in. Its files and background processes outlast the job. */
  sandbox?: string;
  /** Only start or resume the sandbox, and run nothing. */
  wake?: boolean;
  /** Run the code in the sandbox's interpreter for the language, as a notebook does. */
  cell?: boolean;
  /** Names an interpreter of the cell's own, with other variables than the usual one. */
  context?: string;
  /** root, or another user of the image. */
  user?: string;
  /** The folder to start in; /workspace when left out. */
  cwd?: string;
  /** Keep standard input open for more, which the job's input route takes. */
  interactive?: boolean;
  /** Run on a terminal of this size. Its output is stdout, and its input stays open. */
  terminal?: Terminal;
}

export interface JobSummary {
  id: string;
  session: string;
  status: Status;
  reason?: string;
  /** Whether every test case passed. Only on a verdict of a job with tests. */
  passed?: boolean;
  language: string;
  submitted: string;
  usage: Usage;
  worker?: string;
  labels?: Record<string, string>;
  finished?: string;
  /** Whether a call of its was denied, or it was blocked or over a quota. */
  denied?: boolean;
  /** The live sandbox that it is a step of. */
  sandbox?: string;
}

export interface Key {
  /** Ed25519, in hexadecimal. */
  key: string;
  node: string;
  role: "dispatcher" | "worker";
  revoked?: boolean;
}

export interface Limits {
  /** Wall time. */
  timeout_ms?: number;
  /** CPU time. Unset, only timeout_ms applies. */
  cpu_ms?: number;
  /** Memory in MiB, with no swap. */
  memory_mb?: number;
  /** Cores. */
  cpus?: number;
  /** Processes and threads. */
  pids?: number;
  /** Size of each writable folder in MiB. */
  disk_mb?: number;
  /** Bytes kept of each output stream. */
  output_bytes?: number;
  /** Stack in MiB; by default all of memory_mb. What is used of it counts as memory. */
  stack_mb?: number;
  /** Bytes of all collected files together. */
  collect_bytes?: number;
}

export interface Meter {
  used: number;
  /** Null when unlimited. */
  limit: number | null;
  /** Null when unlimited. */
  left: number | null;
}

export interface Mock {
  /** Names it in the audit trail; its place in the list when left out. */
  name?: string;
  /** As in an allowlist. It is never dialled. */
  host: string;
  method?: string;
  /** * matches within one segment, and ** across segments. */
  path?: string;
  /** Parameters that the request must have. * matches any text. */
  query?: Record<string, string>;
  body_contains?: string;
  body_regexp?: string;
  /** What a JSON body must hold. Its objects may have further members. */
  body_json?: unknown;
  /** The answer to every call. */
  respond?: MockResponse;
  /** The answers to a session's calls, in order. */
  sequence?: MockResponse[];
  /** What follows the sequence; last when left out. */
  then?: "last" | "again" | "refuse";
  /** Answers to pick from by weight, reproducibly from the seed. */
  random?: MockResponse[];
  /** The most calls that it answers in a session. */
  max_calls?: number;
}

export interface MockResponse {
  /** How long to wait first. */
  delay_ms?: number;
  /** 200 when left out. */
  status?: number;
  headers?: Record<string, string>;
  body?: string;
  /** A body that is not text. */
  body_base64?: string;
  /** A body that is sent as application/json. */
  json?: unknown;
  /** Drop the connection, before the response or half way through its body. */
  break?: "before" | "during";
  /** Its share of the picks under random; 1 when left out. */
  weight?: number;
}

export interface Network {
  egress: Egress[];
  credentials?: string[];
  inspect?: boolean;
  limits: NetworkLimits;
}

export interface NetworkLimits {
  calls: number;
  bytes: number;
}

export interface NewSandbox {
  /** Asking for the same sandbox under the same id returns the first. Generated when left out. */
  id?: string;
  /** Scope of quotas and audit, for the sandbox and all its jobs. */
  session?: string;
  /** The operator's policy, for the sandbox and all its jobs. */
  policy?: string;
  /** The weakest isolation that will do. */
  isolation?: "container" | "gvisor-shared" | "gvisor" | "vm";
  /** One that the policy's images allows; the node's own toolchains when left out. */
  image?: string;
  /** memory_mb, cpus, pids and disk_mb are for the whole sandbox. The others are its jobs' defaults. */
  limits?: Limits;
  /** Environment variables of all its jobs. */
  env?: Record<string, string>;
  /** It pauses once it has had no job, transfer or connection for so long. */
  idle_ms?: number;
  /** It ends after so long, paused or not. */
  lifetime_ms?: number;
  /** Whether its trail and those of its jobs hold what programs do; true when left out. False does not override the policy. */
  record?: boolean;
  labels?: Record<string, string>;
  /** Narrows the policy's allowlist to these hosts. Empty, it denies all. */
  egress?: string[];
  /** Narrows the policy's credentials to these. */
  credentials?: string[];
}

export interface Omission {
  path: string;
  size: number;
  reason: string;
}

export interface Output {
  /** Always valid UTF-8. */
  text: string;
  /** The exact bytes, when they were not UTF-8. */
  base64?: string;
}

export interface Period {
  start: string;
  end: string;
  /** The mean number of jobs that were queued or held. */
  waiting: number;
  /** The mean number of jobs that ran. */
  running: number;
  /** The most jobs that were queued or held at one time. */
  peak_waiting: number;
  peak_running: number;
  finished: number;
  /** Those that finished with the status ok. */
  ok: number;
  /** Zero if no job finished. */
  latency_p50_ms: number;
  /** Zero if no job finished. */
  latency_p95_ms: number;
}

export interface Policy {
  name: string;
  /** Those that a live worker can run under this policy. */
  languages: string[];
  /** The weakest allowed. */
  isolation: string;
  /** The limits of a job that states none. */
  defaults: Limits;
  /** The most that a job may ask for, and that the largest worker has. */
  ceilings: Limits;
  /** The folders in which a program can write. */
  writable: string[];
  noexec: boolean;
  /** Whether live workers can record the activity of a job in each of those languages. */
  records: boolean;
  /** Patterns of the images that a job or a sandbox may name. */
  images?: string[];
  /** The most that a session's workspace holds; zero if the policy disables workspaces. */
  workspace_bytes: number;
  /** How long a workspace outlasts its latest use. */
  workspace_idle_ms: number;
  /** Left out if the policy allows no live sandbox, or no live worker has them. */
  sandboxes?: SandboxPolicy;
  /** The egress allowlist. */
  hosts: string[];
  /** Those that a mock answers for. */
  mocked_hosts: string[];
  credentials: Credential[];
  /** For each session. */
  quota: Quota;
  /** For all sessions of the tenant together. */
  tenant_quota: Quota;
  /** Whether a guardrail can block a job. */
  blocks: boolean;
  /** Whether a guardrail can hold a job for approval. */
  holds: boolean;
}

export interface Problem {
  status: number;
  title: string;
  /** The cause, and the field if one is at fault. */
  detail: string;
  errors?: FieldProblem[];
}

export interface Progress {
  status: Status;
  /** Why it waits, where the status alone does not say. */
  reason?: string;
  attempts: number;
  /** The program has started again. Discard the output so far. */
  retry?: boolean;
}

export interface Quota {
  jobs?: number;
  jobs_per_minute?: number;
  cpu_ms?: number;
  concurrent?: number;
  sandboxes?: number;
  sandbox_memory_mb?: number;
}

export interface Result {
  id: string;
  session: string;
  /** Final unless queued, held or running. checker_error and fleet_error are never a verdict on the program. */
  status: Status;
  /** Null unless the program exited by itself. */
  exit_code: number | null;
  /** The signal that ended the program, such as SIGABRT. */
  signal: string | null;
  /** Why the job has this status, where the status alone does not say. */
  reason: string;
  /** Always valid UTF-8. */
  stdout: string;
  /** Always valid UTF-8. */
  stderr: string;
  /** The exact bytes, when they were not UTF-8. */
  stdout_base64?: string;
  /** The exact bytes, when they were not UTF-8. */
  stderr_base64?: string;
  stdout_truncated: boolean;
  stderr_truncated: boolean;
  /** Those that collect matched, and the plots that the program showed. */
  files?: ResultFile[];
  /** Files and plots that were left out. */
  files_omitted?: Omission[];
  /** The text of a cell's last expression, if that has a value. */
  value?: string;
  /** What a cell showed, each by media type. Binary content is in base64. */
  displays?: Record<string, string>[];
  /** What a cell raised. */
  exception?: Exception;
  /** What became of the session's files, in the final result of a job with workspace. */
  workspace?: Saved;
  /** How the compiler fared, in a language that has one. */
  compile?: Step;
  /** Whether every test case passed. Only on a verdict of a job with tests. */
  passed?: boolean;
  /** The cases that ran, in order. */
  tests?: TestResult[];
  /** How the job's checker or interactor fared. */
  checker?: CheckerResult;
  /** What the program did through the proxy, if it had one. */
  network?: Traffic;
  /** The program's, summed over test cases, and without the compiler's. */
  usage: Usage;
  sandbox?: SandboxIdentity;
  /** Limits that the worker could not enforce, as its operator has accepted, and stack_mb or noexec where gVisor or wasm falls short of them. */
  unenforced?: string[];
  attempts: number;
  trace_id?: string;
  labels?: Record<string, string>;
}

export interface ResultFile {
  /** Relative to the workspace, with forward slashes. */
  path: string;
  /** Judged by the name, or else by the content. */
  media_type: string;
  /** In bytes. */
  size: number;
  /** The content, unless url stands in its place. */
  content_base64?: string;
  /** Where to get a large file, with the same token. Relative to the server's URL. */
  url?: string;
}

export interface Ruling {
  action: "block" | "hold";
  /** The action was recorded, and not taken. */
  monitored?: boolean;
  /** The policy's entry, such as block[0], or allow. */
  rule: string;
  /** What matched, and where. */
  reason: string;
}

export interface SandboxEntry {
  /** Absolute. */
  path: string;
  type: "file" | "dir" | "link" | "other";
  size: number;
  /** The permissions in octal, such as 0644. */
  mode: string;
  /** What a link says. */
  target?: string;
  owner: string;
  group: string;
  modified: string;
}

export interface SandboxIdentity {
  id: string;
  worker: string;
  backend: string;
  /** What the backend started it with, such as runsc. */
  runtime?: string;
  isolation: string;
  /** Identifies the kernel that the gvisor backend ran it on. Jobs that shared one have the same. */
  kernel?: string;
  /** Its CPU was emulated in software, which is no security boundary. */
  emulated?: boolean;
  /** Digest of the language's image. */
  image: string;
  /** Whether it was started before the job asked for it. */
  warm: boolean;
}

export interface SandboxInfo {
  id: string;
  state: "running" | "paused" | "ended" | "lost";
  /** Why it came to this state, unless it is running. */
  reason?: string;
  session: string;
  policy: string;
  isolation: string;
  image?: string;
  limits: Limits;
  /** The most that one of its jobs may ask for. */
  ceilings: Limits;
  labels?: Record<string, string>;
  /** Whether what its programs do is recorded. */
  record: boolean;
  /** The sandbox that it was forked from. */
  parent?: string;
  /** Where it is running. */
  worker?: string;
  created: string;
  /** When its lifetime ends. */
  expires: string;
  /** The furthest that its policy lets expires be moved. */
  latest_end: string;
  idle_ms: number;
  /** The id of its latest snapshot, from a pause or a fork. */
  snapshot?: string;
  /** When that was taken. Resuming a lost sandbox goes back to then. */
  snapshot_time?: string;
}

export interface SandboxList {
  sandboxes: SandboxInfo[];
  /** Pass as cursor to get the following page. */
  next?: string;
}

export interface SandboxPolicy {
  /** Those whose own programs it has. */
  languages: string[];
  /** The limits of one that states none. */
  defaults: Limits;
}

export interface SandboxUpdate {
  /** From now. The policy's most still counts from its creation. */
  lifetime_ms?: number;
  idle_ms?: number;
}

export interface Saved {
  /** Whether the session now has what the job left. If not, it keeps what it had. */
  saved: boolean;
  /** Why nothing was saved. */
  reason?: string;
  /** The id of the snapshot that the job left, if it was saved. */
  snapshot?: string;
  /** The id of the snapshot that the job started from, unless that was empty. */
  base?: string;
  /** The size of the saved files together. */
  bytes?: number;
  /** How many files, folders and links were saved. */
  entries?: number;
  /** The first 10 entries that the job left and that the snapshot lacks. */
  omitted?: Omission[];
}

export interface Service {
  up: boolean;
  detail: string;
}

export interface Services {
  /** NATS JetStream. */
  queue: Service;
  /** Redis, or the store that mayfly serve has in its place. */
  quotas: Service;
}

export interface SessionQuota {
  id: string;
  /** By budget: jobs, jobs_per_minute, cpu_ms and concurrent; and sandboxes and sandbox_memory_mb, if there is a quota or a use. */
  quota: Record<string, Meter>;
  /** The same for all sessions of the tenant together. */
  tenant_quota: Record<string, Meter>;
}

export interface SessionSummary {
  id: string;
  /** By budget: jobs, jobs_per_minute, cpu_ms and concurrent; and sandboxes and sandbox_memory_mb, if there is a quota or a use. */
  quota: Record<string, Meter>;
  /** The same for all sessions of the tenant together. */
  tenant_quota: Record<string, Meter>;
  /** When it last submitted or finished a job. */
  active: string;
  unfinished: number;
  finished: number;
}

export interface Snapshots {
  /** Their ids, oldest first. The last is the session's now. */
  snapshots: string[];
  /** There may have been earlier ones: the list is as long as it can be, or some gave way to new files. */
  partial?: boolean;
}

export interface Stats {
  queued: number;
  held: number;
  running: number;
  /** The whole window. */
  window: Period;
  /** The window in 60 steps, oldest first. The last ends now, so it is shorter. */
  steps: Period[];
  /** The dispatcher has not read, or no longer holds, the window's oldest jobs. */
  partial?: boolean;
}

export interface Step {
  status: Status;
  exit_code: number | null;
  signal: string | null;
  reason?: string;
  stdout?: string;
  stderr?: string;
  usage: Usage;
}

export interface StoredTestSet {
  /** For a job's test_set. The same cases always have the same id. */
  id: string;
}

export interface Terminal {
  cols: number;
  rows: number;
}

export interface Test {
  /** Copied to the case's result. */
  name?: string;
  stdin?: string;
  stdin_base64?: string;
  /** These follow the job's. */
  args?: string[];
  /** Standard output. It never enters the sandbox. Left out, it is empty. */
  expected?: string;
  expected_base64?: string;
  /** An array of the arguments of the job's function. */
  arguments?: unknown;
  /** The value that the job's function should return. It never enters the sandbox. */
  returns?: unknown;
  /** These follow the args of the job's checker or interactor. */
  checker_args?: string[];
  /** Lower limits than the job's, for this case. */
  limits?: Limits;
}

export interface TestResult {
  name?: string;
  passed: boolean;
  /** The first 4 KiB of what the checker or interactor wrote to judgemessage.txt in its feedback folder. */
  message?: string;
  status: Status;
  exit_code: number | null;
  signal: string | null;
  reason?: string;
  stdout?: string;
  stderr?: string;
  usage: Usage;
}

export interface Totals {
  /** Of a group: its session, or its label's value. */
  key?: string;
  jobs: number;
  /** How many have each status. */
  statuses: Record<string, number>;
  /** How many were denied something. */
  denied: number;
  /** Of their programs, compilers and checkers. */
  cpu_ms: number;
  /** Of their programs. */
  wall_ms: number;
}

export interface Traffic {
  allowed: number;
  denied: number;
  mocked: number;
  /** By the program. */
  bytes_sent: number;
  bytes_received: number;
  /** The limit, if any, past which the proxy refused or cut off everything. */
  exhausted?: string;
  /** In the order of their first calls. */
  hosts?: HostTraffic[];
}

export interface Usage {
  queued_ms: number;
  wall_ms: number;
  cpu_ms: number;
  memory_peak_bytes: number;
}

export interface UsageReport {
  total: Totals;
  /** One for each session, or each value of the label, the most CPU time first. At most 1000. */
  groups?: Totals[];
  /** The groups beyond those. The total includes them. */
  omitted?: number;
  /** The dispatcher has not read, or no longer holds, the oldest jobs. */
  partial?: boolean;
}

export interface Wait {
  /** From 1 to 1000 jobs. */
  ids: string[];
  /** all when left out. */
  until?: "all" | "first";
}

export interface Waited {
  /** In the order in which they finished. */
  finished: JobSummary[];
  /** The ids of the others, in the order of the request. */
  pending: string[];
}

export interface Worker {
  name: string;
  state: "ready" | "draining" | "unhealthy";
  /** Why it is unhealthy. */
  reason?: string;
  started: string;
  backend: string;
  runtime?: string;
  isolation: string;
  /** Its sandboxes' CPUs are emulated in software, which is no security boundary. */
  emulated?: boolean;
  languages: string[];
  /** The most for one job. */
  cpus: number;
  /** The most for one job. */
  memory_mb: number;
  slots: number;
  busy: number;
  /** Sandboxes that are ready. */
  warm: number;
  /** Jobs that found a sandbox ready, since the worker started. */
  warm_hits: number;
  /** Jobs that had to wait for one. */
  cold_starts: number;
}

export interface Workspace {
  /** The id of this state of the files. */
  snapshot?: string;
  /** The size of the files together. */
  bytes: number;
  /** When the workspace is dropped, unless a job or a change comes first. */
  expires?: string;
  /** Sorted by path. Empty in the answer to an upload or to the removal of a file. */
  entries: Entry[];
}
