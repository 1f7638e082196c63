"""MySQL and MariaDB, on the session of `protocols.database`.

`handler` greets a client (`startup`) and logs in to the target (`upstream`). `commands` has each statement described
(`describe`), or filled in from the plan for its shape (`planning`), and asks the gate. An `execution` masks the answer,
whose values `cells` turns into text and back. Names are looked up and locked on the `catalogue_connection`.
Both connections always speak the classic protocol (`wire`), with EOF packets, so they cannot disagree on framing.
"""
