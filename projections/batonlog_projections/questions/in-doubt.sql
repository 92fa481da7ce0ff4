-- Which effects may or may not have happened, and who must find out?
SELECT seq, time, handoff, key, action, object, args, author, owner
FROM effects
WHERE in_doubt
ORDER BY seq
