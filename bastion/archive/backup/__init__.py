"""Copies of a whole installation: a `backup`, its `restore`, and the `move` from SQLite to PostgreSQL.

All three copy the `contents` in the same way, whichever kind of database is at either end.
"""
