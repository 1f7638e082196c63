"""Keeps field masks in force when a database's tables and columns are renamed.

The store has each database's `catalogue` as it was last seen, with the names that columns had before. When a new
`listing` differs, `tables` works out which table each one continues, and `columns` which column. `fields` compares a
catalogue with the policy, and `wording` says what the policy should become. A rename that is made through the
bastion is `declared` beforehand.

Each relay has a `tracker` for each database, which statements ask, through their `follower`, for the masks of the
tables that they use. It answers from a `view` of the catalogue. The `monitor` owns the trackers, and alerts on fields
that match nothing.
"""
