SELECT
    offer_seq AS seq, id, goal, author, recipient, responsible, state, escalations, updated_at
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
        OR $text IN (case_id, author, recipient)
        OR regexp_matches(id, regexp_escape($text), 'i')
        OR regexp_matches(goal, regexp_escape($text), 'i')
    )
ORDER BY offer_seq DESC
LIMIT $limit
