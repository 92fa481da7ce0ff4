-- Cases by their latest root handoff, whose offer is `seq`. Summing up every case to show a page
-- of them would take too long, so the page is picked first, among the newest roots.
WITH roots AS (
    SELECT "case" AS case_id, entry
    FROM log.fact_opened
    WHERE parent IS NULL AND entry < $before
    ORDER BY entry DESC
    LIMIT 20000
), page AS (
    SELECT case_id, max(entry) AS seq FROM roots GROUP BY case_id ORDER BY seq DESC LIMIT $limit
)
SELECT
    seq, case_id AS id, arg_min(author, offer_seq) AS opener, count(*) AS handoffs,
    count(deadline) AS open_handoffs, bool_or(state = 'aborted') AS aborted,
    max(updated_at) AS updated_at
FROM page
JOIN handoffs USING (case_id)
GROUP BY ALL
ORDER BY seq DESC
