"""The ledger as DuckDB tables, and the auditor's questions. It has no rules of its own."""
