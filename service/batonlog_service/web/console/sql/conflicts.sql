WITH page AS (
    FROM log.fact_conflicted WHERE entry < $before ORDER BY entry DESC LIMIT $limit
)
SELECT seq, page.time, author, type, kind, key, differs
FROM page
JOIN events ON seq = entry
ORDER BY seq DESC
