class StoreError(Exception):
    """A failure to use the database. Its text contains no query, no data and no password."""
