"""LDAP and Active Directory, as a source of groups and of account state. Nobody's password is ever sent to one.

`connection` searches over verified TLS and accepts only complete answers. `lookup` turns those into a
`DirectoryAccount`, in the threads of `client`. `directories` asks at every login and at an interval, and locks or signs
out whoever the answer says to.
"""
