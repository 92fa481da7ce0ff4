"""The process that owns the DuckDB file, and serves what the aggregator passes on."""
