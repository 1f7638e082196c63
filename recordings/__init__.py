"""What a session showed. Nothing here knows of policy, identity or wire protocols, and keystrokes are never stored.

The relay writes masked output through `cast` (terminals and commands) or `statement_log` (databases and APIs) to a file
in `storage`, which `frames` encrypts. With a `bucket`, that folder is a `spool`: the `uploader` sends on what its files
gain, and `remote` reads them back.

A recording contains whatever a user chose to print, so every reader goes through `sanitise`. `replay` plays a cast.
`live` follows one that is growing, and `mirror` fits it to the viewer's window. `transcript` turns one into text: the
`emulator` draws it on a `screen`, and `commands` finds what was entered, with help from `pastes`.
"""
