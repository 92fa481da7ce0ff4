-- Who approved or denied what?
SELECT
    seq, decided_at, status, approved_by, denied_by, requested_by, handoff, key, action, object, args
FROM approvals
WHERE decided_at IS NOT NULL
ORDER BY seq DESC
