"""Secrets that are known by their place, in the forms that are not a plain key and value.

`places` is the finder that most of them share, and `shell` reads the words of a command line for it.
"""
