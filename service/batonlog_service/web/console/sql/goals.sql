-- The bounds keep DuckDB from reading the events around them.
SELECT seq, left(body ->> '$.brief.goal', 240) AS goal
FROM events
WHERE seq BETWEEN $first AND $last AND seq IN $seqs
