"""The web listener: the console (`views`), the browser's half of a sign-in (`sign_in`), `/v1` (`api`), and health.

`listener` serves `app` on the relay's own loop, with limits on what a stranger's connection can cost. A request for
the console passes `cross_site` and becomes a `PageRequest`. A view hands its `Caller` to an operation, which checks
the role and logs, and `rendering` turns the answer into a page with `templates`.
"""
