SELECT seq, time, handoff, key, action, object, author, status, approval
FROM effects
WHERE handoff = $handoff AND seq >= $first
ORDER BY seq DESC
LIMIT 100
