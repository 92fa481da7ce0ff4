-- Which open work is past its deadline, or will be within `seconds`?
-- $seconds = 0
SELECT id AS handoff, state, responsible, recipient, deadline, offered_at, case_id
FROM handoffs
WHERE deadline < now() + to_seconds($seconds::DOUBLE)
ORDER BY deadline, offer_seq
