-- Each agent from one change to the next. The last row of each has no end.
CREATE VIEW agent_history AS
SELECT
    name, cause, key, roles, accepts_from,
    entry AS from_seq,
    lead(entry) OVER changes AS to_seq,
    time AS from_time,
    lead(time) OVER changes AS to_time
FROM log.fact_agent
WINDOW changes AS (PARTITION BY name ORDER BY entry);

CREATE VIEW agents AS
SELECT
    name,
    arg_max(roles, entry) AS roles,
    arg_max(accepts_from, entry) AS accepts_from,
    arg_max(key, entry) AS key,
    bool_or(cause = 'revoked') AS revoked,
    min(time) AS registered_at,
    max(time) FILTER (cause = 'revoked') AS revoked_at,
    max(entry) FILTER (cause = 'revoked') AS revoked_seq
FROM log.fact_agent
GROUP BY name;

CREATE VIEW grants AS
SELECT
    given."grant" AS id, given."to" AS grantee, given.action, given.object, given.may,
    given.approval,
    given.time AS valid_from,
    least(to_timestamp(given.expires_at / 1000), taken.time) AS valid_to,
    valid_to IS NULL OR (taken.entry IS NULL AND valid_to > now()) AS live,
    taken.entry IS NOT NULL AS revoked,
    given.entry AS granted_seq,
    taken.entry AS revoked_seq
FROM log.fact_grant AS given
LEFT JOIN log.fact_grant AS taken ON taken."grant" = given."grant" AND taken.revoked
WHERE NOT given.revoked;

-- Grants by agent, for as long as the agent had the role and was not revoked.
CREATE VIEW rights AS
WITH addresses AS (
    SELECT
        name, from_time, to_time,
        unnest([name] || ['role:' || role FOR role IN list_distinct(roles)]) AS address
    FROM agent_history
    WHERE cause <> 'revoked'
), spans AS (
    SELECT
        name AS agent, id AS grant_id, action, object, may, approval,
        greatest(grants.valid_from, from_time) AS valid_from,
        least(grants.valid_to, to_time) AS valid_to
    FROM grants
    JOIN addresses ON address = grantee
)
FROM spans WHERE valid_to IS NULL OR valid_from < valid_to;

-- Whether the action or object of a grant or scope covers a text.
CREATE MACRO covers(pattern, text) AS
text LIKE replace(regexp_replace(pattern, '[\\%_]', '\\\0', 'g'), '*', '%') ESCAPE '\';
