-- What was tried with a revoked name, a retired key or a revoked grant?
WITH refused AS (
    SELECT seq, time, author, type, handoff, code
    FROM events
    WHERE code IN ('agent_revoked', 'key_retired', 'not_granted', 'chain_not_granted')
), by_identity AS (
    SELECT refused.*, 'agent ' || author AS revoked, max(from_time) AS revoked_at
    FROM refused
    JOIN agent_history ON name = author AND from_seq < seq
        AND cause = CASE code WHEN 'agent_revoked' THEN 'revoked' WHEN 'key_retired' THEN 'rotated' END
    GROUP BY ALL
), wanted AS (
    SELECT
        seq, time, author, type, handoff, code,
        if(type = 'source', 'source.publish', body ->> '$.action') AS action,
        body ->> if(type = 'source', '$.uri', '$.object') AS object
    FROM events
    WHERE code IN ('not_granted', 'chain_not_granted')
), lost AS (
    SELECT DISTINCT agent, id, grants.action, grants.object, revoked_seq, grants.valid_to
    FROM grants
    JOIN rights ON grant_id = id
    WHERE revoked
), by_grant AS (
    SELECT
        seq, time, author, type, handoff, code,
        'grant ' || arg_max(id, revoked_seq), max(valid_to)
    FROM wanted
    JOIN lost ON revoked_seq < seq
        AND (agent = author OR code = 'chain_not_granted' OR type = 'redeem')
        AND covers(lost.action, wanted.action) AND covers(lost.object, wanted.object)
    GROUP BY ALL
)
FROM by_identity UNION ALL FROM by_grant
ORDER BY seq DESC
