"""The evidence.

An event (`event`) is written to this process's `journal` by the `audit`, before its action is forwarded. The
`sealer` moves journals into the one `log` in the database: a `merkle` tree with a signed `checkpoint`, and the
`index` of sessions and recordings. `verify` checks all of it again.
"""
