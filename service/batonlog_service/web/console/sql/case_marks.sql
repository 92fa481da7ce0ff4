-- What happened in the case without moving a handoff.
SELECT seq, time, author, type, handoff, outcome, code
FROM events
WHERE seq >= $first AND handoff IN $handoffs AND NOT duplicate AND (
    outcome <> 'applied'
    OR type IN ('effect', 'approve', 'deny', 'recheck', 'confirm', 'dispute', 'resolve')
)
ORDER BY seq
LIMIT $limit
