"""Plumbing that every protocol shares. It knows no protocol's messages.

A new connection passes `proxy` (a load balancer's header) and `throttle` (limits before login).
`streams` turns its socket into a stream, `buffered` reads that by size or by line, and `tasks` owns the
tasks that serve it. `fields` reads a binary message, and `copying` is a fast `replace`.
"""
