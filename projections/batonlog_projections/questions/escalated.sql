-- Which work was escalated, returned or aborted, and why? Open work comes first.
WITH setbacks AS (
    SELECT handoff, arg_max(reason, seq) AS why, max(time) AS since
    FROM steps
    WHERE cause IN ('escalated', 'returned', 'aborted')
    GROUP BY handoff
)
SELECT handoff, state, responsible, escalations, why AS reason, since, deadline, case_id
FROM setbacks
JOIN handoffs ON id = handoff
ORDER BY deadline IS NULL, updated_seq DESC
