"""The write-back guard: no read, change and save may alter a value that the user was not shown.

`guard` takes a session's writes apart into `values`. One for a masked field is judged by its looks, since the user
cannot have read that field in clear. Anywhere else, stars are refused only if they match the fingerprint of a mask that
was shown, which `memory` keeps. `nulls` does the same for the NULLs that stood in for values, `deletions` for what is
deleted in order to be put back, `stand_ins` for made-up values, and `upload` for a stream of bytes.
"""
