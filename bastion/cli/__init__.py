"""The command line.

`verbs` is one tree that serves three ways: over ssh as the signed-in user (`remote`), on the server as its local
administrator (`local`), and from a laptop, which sends the words over ssh. `main` picks the way, and adds the
commands that only make sense on one's own machine. `tree` runs a verb, which calls `operations` and prints
through its `io.Invocation`. No verb in the tree reads a file or the environment.
"""
