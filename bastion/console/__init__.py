"""The web listener: the browser's half of a sign-in (`pages`), `/v1` (`api`), and health.

`listener` serves `app` on the relay's own loop, with limits on what a stranger's connection can cost.
"""
