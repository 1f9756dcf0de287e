# Every key that a release has had. Add to this file, and take nothing out.
languages:
  pyodide: null
  own:
    image: registry.example.org/own:1
    file: main.own
    compile: [ownc, main.own]
    built: [main]
    run: [./main]
    env: {A: b}
    unbuffered: {UNBUFFERED: "1"}
    toolchain: ownc
    setup: "true"
  python:
    preload: [numpy]
    plots: true
    host_paths: [/srv/datasets]
policies:
  every:
    isolation: gvisor
    limits: &limits
      {timeout_ms: 1000, cpu_ms: 900, memory_mb: 64, cpus: 0.5, pids: 8, disk_mb: 4, output_bytes: 512, stack_mb: 2, collect_bytes: 256}
    compile_limits: *limits
    quota: &quota {jobs: 1, jobs_per_minute: 2, cpu_ms: 3, concurrent: 4, sandboxes: 12, sandbox_memory_mb: 4096}
    max_tests: 5
    writable: [/tmp]
    noexec: true
    block: [text, {text: other, reason: why, in: [code]}, {regex: "a+"}]
    allow: [listed]
    approve: [risky]
    monitor: true
    approval_timeout: 1h
    egress: [{host: api.example.org, private: true}]
    credentials: [from-file]
    inspect: true
    network_limits: {calls: 6, bytes: 7}
    workspace: {disabled: true, max_mb: 8, idle: 2h}
    sandboxes: {disabled: true, max_lifetime: 5h}
    images: ["python:3.*"]
    record: true
    mock_seed: 9
    max_mock_calls: 10
    mocks:
      - name: one
        host: mock.example.org
        method: POST
        path: /a/*
        query: {q: "*"}
        body_contains: a
        body_regexp: b+
        body_json: {c: 1}
        max_calls: 11
        respond: {delay_ms: 1, status: 201, headers: {A: b}, body: text, break: during}
      - {host: mock.example.org, sequence: [{json: [1]}, {body_file: body.txt}], then: again}
      - {host: mock.example.org, random: [{weight: 2}]}
credentials:
  from-file: {host: api.example.org, file: /run/secret, header: X-Key, format: "Key {secret}", inject: true, plain_http: true, ca_file: /run/ca.pem}
  from-vault:
    host: git.example.org
    username: user
    vault: {address: "https://vault.example.org:8200", token_file: /run/token, namespace: n, ca_file: /run/ca.pem, mount: kv, path: p, field: f}
tenants:
  team:
    tokens:
      - {name: plain, token: a-token-that-guards-nothing}
      - {name: hashed, sha256: "1111111111111111111111111111111111111111111111111111111111111111", role: approver}
    policies: [every]
    quota: *quota
    fixtures: true
    webhooks:
      allow: [{host: hooks.example.org}]
      secrets: [whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA]
      retry_for: 3h
webhooks: {retry_for: 4h}
audit:
  keys: [{key: "2222222222222222222222222222222222222222222222222222222222222222", node: n, role: worker, revoked: true}]
  revoked: ["3333333333333333333333333333333333333333333333333333333333333333"]
