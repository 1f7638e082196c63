"""The one gate: the core's side of `protocols.contract`."""
