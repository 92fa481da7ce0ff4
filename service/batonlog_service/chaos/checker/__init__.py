"""Judges a run: the ledger by itself, then what clients and the target saw against the ledger.

It shares the data types with the service, and none of the rules. It reads each applied event as
plain JSON and works out for itself whether the promises allowed it. Memory follows open work;
all else goes to a scratch SQLite file.
"""
