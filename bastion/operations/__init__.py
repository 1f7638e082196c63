"""What people ask of the bastion itself, whichever way they ask.

Each operation takes a `Caller`, checks that caller's role itself, and logs what must be logged. It returns
values, and `cli` or `console` words them. `filters` and `paging` turn what is asked for into bounded queries.
"""
