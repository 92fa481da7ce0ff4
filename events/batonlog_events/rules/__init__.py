"""The rules. Each reads the state and proposes facts; only `evolve` changes anything."""
