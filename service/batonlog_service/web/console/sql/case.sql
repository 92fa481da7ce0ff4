SELECT
    offer_seq AS seq, id, goal, author, recipient, responsible, state, escalations, updated_at
FROM handoffs
WHERE case_id = $case AND offer_seq >= $start
ORDER BY offer_seq
LIMIT $limit
