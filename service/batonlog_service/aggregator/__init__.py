"""The one writer of the ledger, and the standbys that follow it."""
