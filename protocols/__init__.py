"""Wire protocols, one folder each.

A handler turns its client's bytes into actions and asks the gate about each one (`contract.py`). It holds
no policy, storage or identity: it describes and asks, and the core decides.
"""
