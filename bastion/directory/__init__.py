"""LDAP and Active Directory, as a source of groups and of account state. Nobody's password is ever sent to one.

`connection` searches over verified TLS and takes only whole answers. `lookup` turns those into an `Account`.
`Directories` asks at every login and at an interval, and locks or signs out whoever the answer says to.
"""
