"""The bastion's speed beside a peer that does the same job blindly. docs/reference/benchmarks.md gives the method.

Each module in `suites` is one benchmark, chosen by its name. `rig` sets up the bastion and the SSH servers, on the
tests' harness, and `mixed` a target of every protocol; `turns` runs the routes turn by turn; `report` sets each figure
against its peer's.
"""
