# Run from this folder:
#   mayfly run --config mayfly.yaml --policy database database.py
#   mayfly run --config mayfly.yaml --policy tickets api.py
policies:
  # A database behind an HTTP endpoint. The first mock that matches answers.
  database:
    mocks:
      - name: destructive
        host: db.example.test
        body_regexp: '(?i)\b(drop|truncate|delete)\b'
        respond: {status: 403, json: {error: this role is read-only}}
      - name: customers
        host: db.example.test
        method: POST
        path: /query
        body_json: {database: shop}
        body_regexp: '(?i)select .* from customers'
        respond:
          headers: {Content-Type: application/json}
          body_file: customers.json

  # An API that fails in three ways before it works.
  tickets:
    max_mock_calls: 20
    mocks:
      - name: create
        host: api.example.test
        method: POST
        path: /tickets
        sequence:
          - {status: 503, body: try again}
          - {break: before}
          - {status: 429, delay_ms: 50, headers: {Retry-After: "0"}}
          - {status: 201, json: {id: 42}}
      - name: read
        host: api.example.test
        method: GET
        path: /tickets/*
        respond: {json: {id: 42, state: open}}
