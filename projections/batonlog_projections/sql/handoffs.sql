CREATE VIEW events AS
SELECT * EXCLUDE (value_start, value_end) FROM log.events;

-- A JSON value exactly as it was sent; `->` would round its numbers.
CREATE MACRO log.cut(body, start, stop) AS decode(encode(body)[start + 1:stop])::JSON;

-- Each handoff as it stands. A closed one never changes again, so only the open ones, which are
-- few, are ever rewritten; `advance_handoffs.sql` keeps both tables.
CREATE TABLE log.open_handoffs (
    id VARCHAR,
    case_id VARCHAR,
    parent VARCHAR,
    author VARCHAR,
    offer_seq BIGINT,
    offered_at TIMESTAMPTZ,
    goal VARCHAR,
    sender VARCHAR,
    recipient VARCHAR,
    state VARCHAR,
    responsible VARCHAR,
    holder VARCHAR,
    epoch BIGINT,
    attempt BIGINT,
    hops BIGINT,
    escalations BIGINT,
    deadline TIMESTAMPTZ,
    reason VARCHAR,
    updated_seq BIGINT,
    updated_at TIMESTAMPTZ
);

CREATE TABLE log.closed_handoffs AS FROM log.open_handoffs;

CREATE VIEW handoffs AS
FROM log.closed_handoffs UNION ALL FROM log.open_handoffs;

-- Who was responsible for a handoff, from when to when. The last row of each has no end.
CREATE VIEW custody AS
WITH changes AS (
    SELECT entry, time, handoff, responsible, cause, state, epoch, reason
    FROM log.fact_moved
    WINDOW steps AS (PARTITION BY handoff ORDER BY entry)
    QUALIFY responsible IS DISTINCT FROM lag(responsible) OVER steps
        OR epoch IS DISTINCT FROM lag(epoch) OVER steps
)
SELECT
    handoff, responsible, cause, state, epoch, reason,
    entry AS from_seq,
    lead(entry) OVER steps AS to_seq,
    time AS from_time,
    lead(time) OVER steps AS to_time
FROM changes
WINDOW steps AS (PARTITION BY handoff ORDER BY entry);

CREATE VIEW cases AS
SELECT
    case_id AS id,
    arg_min(author, offer_seq) AS opener,
    count(*) AS handoffs,
    count(deadline) AS open_handoffs,
    count(*) FILTER (state = 'completed') AS completed_handoffs,
    CASE
        WHEN count(deadline) > 0 THEN 'open'
        WHEN bool_or(state = 'aborted') THEN 'aborted'
        ELSE 'closed'
    END AS state,
    max(hops) AS hops,
    min(offered_at) AS opened_at,
    max(updated_at) AS updated_at
FROM handoffs
GROUP BY case_id;

-- Other content under a used ID, beside the content that stands.
CREATE VIEW conflicts AS
SELECT
    conflict.entry AS seq,
    conflict.time,
    refused.author,
    refused.id,
    refused.type,
    refused.handoff,
    conflict.kind,
    conflict.key,
    conflict.differs,
    refused.body,
    conflict.original_seq,
    original.author AS original_author,
    original.body AS original_body
FROM log.fact_conflicted AS conflict
JOIN events AS refused ON refused.seq = conflict.entry
JOIN events AS original ON original.seq = conflict.original_seq;

-- Every step in the life of every handoff, lease renewals included.
CREATE VIEW steps AS
SELECT
    entry AS seq, time, handoff, cause, state, responsible, sender, recipient, holder, epoch,
    attempt, hops, reason
FROM log.fact_moved;

-- As offered. The evidence that a handoff has gathered since is in `sources` and `claims`.
CREATE VIEW briefs AS
SELECT
    handoff, seq, time, author,
    body ->> '$.brief.goal' AS goal,
    body ->> '$.brief.next_step' AS next_step,
    body ->> '$.brief.summary' AS summary,
    log.cut(body, value_start, value_end) AS payload
FROM log.events
WHERE type = 'offer' AND code = 'ok' AND NOT duplicate;

CREATE VIEW results AS
SELECT
    handoff, seq, time, author,
    log.cut(body, value_start, value_end) AS result,
    coalesce((body ->> '$.draft')::BOOLEAN, false) AS draft
FROM log.events
WHERE type = 'complete' AND code = 'ok' AND NOT duplicate;

-- What a former holder delivered after it had been fenced out.
CREATE VIEW late_results AS
SELECT
    handoff, seq, time, author,
    (body ->> '$.epoch')::BIGINT AS epoch,
    log.cut(body, value_start, value_end) AS result,
    code
FROM log.events
WHERE code IN ('stale_epoch', 'handoff_closed') AND value_start IS NOT NULL;
