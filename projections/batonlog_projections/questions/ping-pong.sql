-- Which two agents pass work to and fro within one case, at least `passes` times?
-- $passes = 3
WITH passes AS (
    SELECT case_id, seq, time, steps.responsible AS giver, steps.recipient AS taker
    FROM steps
    JOIN handoffs ON id = handoff
    WHERE cause IN ('offered', 'forwarded')
        AND case_id IN (SELECT case_id FROM handoffs WHERE hops > 0)
)
SELECT
    case_id, least(giver, taker) AS agent, greatest(giver, taker) AS other, count(*) AS passes,
    min(time) AS first_at, max(time) AS latest_at
FROM passes
GROUP BY ALL
HAVING min(giver) <> max(giver) AND count(*) >= $passes::BIGINT
ORDER BY passes DESC, max(seq) DESC
