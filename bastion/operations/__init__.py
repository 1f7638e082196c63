"""What people ask of the bastion itself, whichever way they ask.

Each operation takes a `Caller`, checks that caller's role itself, and logs what must be logged. It returns
values; wording them is for the command or the page.
"""
