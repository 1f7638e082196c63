"""Plumbing that every protocol shares. It knows no protocol's messages.

A new connection passes `proxy` (a load balancer's header) and `throttle` (limits before login). `streams` turns its
socket into a stream, `buffered` reads that by size or by line, and `tasks` owns the tasks that serve it. `fields` reads
a binary message, and `copying` is a fast `replace`.

`pacing` keeps long work from holding the event loop. `large` copies and sends a large value in slices, `scanning`
searches a long text in windows, and `packed` keeps a column's cells in one text.
"""
