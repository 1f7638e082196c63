"""The kind `elasticsearch`, which is OpenSearch too.

`endpoints` says what a request is, and `requests` reads it into `parts`, with `searches`, `queries` and `aggregations`.
`indices` asks the target what each part's names stand for, and `schema` which of their fields hold masked values.
`verdicts` holds a part against those, `plans` adds them up for the gate, and `answers` masks what comes back.
"""
