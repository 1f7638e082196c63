"""What a session showed: kept as it goes, then read back as text or played.

The relay gives masked output to `cast`, which appends asciicast v2 to a file in `storage`. Away from
the relay, `transcript` turns a cast into text and a command list, and `replay` plays it. A recording
holds whatever a user chose to print, so both read it through `harmless`.

With a `bucket`, that folder is a `spool`: the `uploader` sends on what its files gain, and `remote` reads them back.

Nothing here knows of policy, identity or wire protocols, and keystrokes are never stored.
"""
