-- An accept of several offers, or a parent's end, moves a handoff without naming it.
WITH moves AS (SELECT seq FROM steps WHERE handoff = $handoff AND seq >= $first)
SELECT seq, time, author, type, handoff, outcome, duplicate, code, left(message, 200) AS message
FROM events
WHERE seq >= $first AND seq < $before
    AND ($handoff = '' OR handoff = $handoff OR seq IN (FROM moves))
    AND ($author = '' OR author = $author)
    AND ($outcome = '' OR outcome = $outcome)
ORDER BY seq DESC
LIMIT $limit
