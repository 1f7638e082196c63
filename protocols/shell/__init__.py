"""Reads shell command lines, for the protocols that run commands. Nothing here does I/O.

`command_line` splits a line into simple commands, and `scripts` tells whether they run their standard input.
"""
