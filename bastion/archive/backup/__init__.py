"""Copies of a whole installation: `create` a backup, `restore` one, or `move` from SQLite to PostgreSQL.

All three copy the `contents` in the same way, whichever kind of database is at either end.
"""
