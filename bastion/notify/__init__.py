"""Telling chat and other systems of events, at least once.

The sealed log is the outbox. `notifier` keeps one `worker` for each receiver, which reads on from its `cursor`.
Its `sender` makes an event a `notice`, which holds no personal data, or for a receiver of all events takes each `entry`
whole. `slack`, `webhook` or `syslog` words it, and `post` (HTTP) or `handover` (TLS) sends it.
"""
