"""Reads shell command lines, for the protocols that run commands. Nothing here does I/O.

`command_line` splits a line into simple commands. `scripts` tells whether they run their standard input, and `effects`
whether they store it or start mosh.
"""
