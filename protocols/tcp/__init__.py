"""Targets whose bytes are opaque: each connection is one `connect` action, audited and never masked."""
