"""The one gate: the core's side of `protocols.contract`.

`gate` admits a login to a target as a `session`, and watches over it. A session puts each action through the
policy and into the journal, and hands out a `permit`, through which the `answer` is masked and recorded.
`holds` makes an action or its rows wait for a person, and `tenure` ends a session that nothing stands behind any more.
`write_back` refuses a write that carries a mask back.
`dial` picks addresses and credentials, `health` says when nothing may go ahead, and `door` serves the SSH listener.
"""
