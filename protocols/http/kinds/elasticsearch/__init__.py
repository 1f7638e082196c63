"""The kind `elasticsearch`, which is OpenSearch too.

`adapter` has `endpoints` route a request, and `requests` parse it into `parts`, with `searches`, `queries` and
`aggregations`. `indices` resolves each part's indices, `schema` finds their masked fields, and `mask_checks` checks the
part against those. `plans` and `writes` add that up for the gate, and `responses` masks what comes back.
"""
