-- Verdicts in buckets of `$bucket` milliseconds from `$start` on.
SELECT
    (epoch_ms(time) - $start) // $bucket AS bucket,
    count(*) FILTER (outcome = 'applied' AND NOT events.duplicate) AS applied,
    count(*) FILTER (events.duplicate) AS duplicate,
    count(*) FILTER (outcome = 'rejected' AND NOT events.duplicate) AS rejected,
    count(*) FILTER (outcome = 'conflict' AND NOT events.duplicate) AS conflict
FROM events
WHERE time >= to_timestamp($start / 1000)
GROUP BY ALL
