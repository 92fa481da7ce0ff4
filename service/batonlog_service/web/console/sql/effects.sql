SELECT seq, time, handoff, key, action, object, author, status, approval
FROM effects
WHERE seq < $before AND ($status = '' OR status = $status)
ORDER BY seq DESC
LIMIT $limit
