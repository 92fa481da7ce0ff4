SELECT seq, time, handoff, cause, state, responsible, recipient, left(reason, 200) AS reason
FROM steps
WHERE seq >= $first AND handoff IN $handoffs AND cause NOT IN ('renewed', 'rested')
ORDER BY seq
LIMIT $limit
