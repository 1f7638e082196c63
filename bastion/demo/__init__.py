"""A whole installation on loopback, to try things on. Only the `demo` verb may import this package.

The server is the real one, run as a child from ordinary files. This process plays the outside world: an
identity provider (`provider`), a host (`host`), a PostgreSQL (`database`) and three people who sign in (`signin`).
`runner` starts them in order, in a `folder` written from `templates`, and `reaper` ends whatever they started.
"""
