"""Who someone is.

A provider vouches for them: a person by `sign_in` at an `oidc` provider, a job by its token (`bearer`), or a
listed key. Each gives a `Login`, through `logins`, which also sells and recognises certificates. `authorities`
holds the keys that sign them, and `issuer` fetches and checks what providers publish.
"""
