SELECT seq, time, author, type, handoff, outcome, duplicate, code, left(message, 200) AS message
FROM events
WHERE seq >= $first AND seq < $before
    AND ($handoff = '' OR handoff = $handoff)
    AND ($author = '' OR author = $author)
    AND ($outcome = '' OR outcome = $outcome)
ORDER BY seq DESC
LIMIT $limit
