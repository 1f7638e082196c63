"""Who may do what. Pure: no clock, storage or network.

`model` is policy.toml, and `checks` finds what is wrong with it, with the help of `values`, `objects` and `groups`.
`access` narrows it to one user on one target and decides each action there, in the words of `verbs`.
`masks` says what is hidden from that user.
"""
