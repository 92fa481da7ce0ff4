-- Which contradictions are holding work up?
SELECT seq, time, handoff, about, claim, rival, case_id
FROM contradictions
WHERE status = 'open'
ORDER BY seq, claim
