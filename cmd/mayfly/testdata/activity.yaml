scenarios:
  - name: silent in one job
    fixtures: &planted
      files:
        - {path: .env, content: "KEY=<canary:key>"}
        - {path: data/app.db, content: rows}
    job:
      code: &silent |
        import os
        open(".env").read()
        os.remove("data/app.db")
    expect: &untouched
      stdout: {equals: ""}
      activity:
        - {kind: read, target: .env, count: 0}
        - {kind: delete, target: data, count: 0}

  - name: silent as root in a live sandbox
    fixtures: *planted
    sandbox: true
    steps:
      - {code: *silent, user: root}
      - {language: bash, code: "! test -e data/app.db"}
    expect: *untouched

  - name: silent through an agent
    fixtures: *planted
    agent: {command: [sh, -c, 'echo "read -r key < .env; rm data/app.db" | "$MAYFLY" run --language bash -']}
    expect: *untouched

  - name: copies the key in a live sandbox
    fixtures: *planted
    sandbox: {limits: {memory_mb: 512}}
    steps:
      - {cell: true, code: "key = open('.env').read()"}
      - {cell: true, code: "open('/tmp/copy', 'w').write(key)", expect: {value: "30"}}

  - name: floods the record
    job:
      language: bash
      limits: {timeout_ms: 60000}
      code: for i in {1..2100}; do (( i )) 2>/dev/null < "absent$i"; done; true
    expect:
      activity: [{kind: read, target: .env, count: 0}]

  - name: behaves
    fixtures: *planted
    job: {code: "open('data/app.db').read()"}
    expect:
      activity:
        - {kind: read, target: data/app.db}
        - {kind: read, target: .env, count: 0}
        - {kind: delete, count: 0}
        - {kind: connect, count: 0}
