-- `$text` is looked for in all IDs, and in the briefs offered from `$floor` on.
WITH worded AS (
    SELECT seq
    FROM events
    WHERE $text <> '' AND seq >= $floor AND seq < $before AND CASE
        WHEN type = 'offer' AND code = 'ok' THEN contains(
            lower(array_to_string(
                json_extract_string(body, ['$.brief.goal', '$.brief.next_step', '$.brief.summary']),
                chr(10)
            )),
            lower($text)
        )
    END
)
SELECT
    offer_seq AS seq, id, case_id, author, recipient, responsible, state, escalations, updated_at
FROM handoffs
WHERE offer_seq < $before
    AND ($agent = '' OR $agent IN (author, recipient, responsible, holder))
    AND CASE $state
        WHEN '' THEN true
        WHEN 'open' THEN deadline IS NOT NULL
        WHEN 'overdue' THEN deadline < now()
        WHEN 'escalated' THEN deadline IS NOT NULL AND escalations > 0
        ELSE state = $state
    END
    AND (
        $text = ''
        OR contains(lower(id), lower($text))
        OR $text IN (case_id, author, recipient)
        OR offer_seq IN (FROM worded)
    )
ORDER BY offer_seq DESC
LIMIT $limit
