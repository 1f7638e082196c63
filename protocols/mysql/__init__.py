"""MySQL and MariaDB, on the session of `protocols.database`.

`handler` greets a client (`startup`) and logs in to the target (`upstream`). `commands` reads the client, and leaves
COM_STMT commands to `prepared`. The `runner` gets each `statement_analysis` from `describe`, or from the plan for its
shape (`planning`), and asks the gate. An `execution` masks the answer, whose values `cells` turns into text and back.
Names are looked up and locked on the `catalogue_connection`. Both connections always speak the classic protocol
(`wire`, `framing`), with EOF packets, so they cannot disagree on framing.
"""
