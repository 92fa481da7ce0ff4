-- Cases by their first offer, `seq`. The page is picked before any case is summed up.
WITH page AS (
    SELECT case_id, min(offer_seq) AS seq
    FROM handoffs
    WHERE offer_seq < $before AND parent IS NULL
    GROUP BY case_id
    ORDER BY seq DESC
    LIMIT $limit
)
SELECT
    seq, case_id AS id, arg_min(goal, offer_seq) AS goal, arg_min(author, offer_seq) AS opener,
    count(*) AS handoffs, count(deadline) AS open_handoffs, bool_or(state = 'aborted') AS aborted,
    max(updated_at) AS updated_at
FROM page
JOIN handoffs USING (case_id)
WHERE offer_seq >= (SELECT min(seq) FROM page)
GROUP BY ALL
ORDER BY seq DESC
