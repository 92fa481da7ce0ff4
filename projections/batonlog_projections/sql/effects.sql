CREATE MACRO log.versions(pairs) AS [{uri: pair[1], version: pair[2]} FOR pair IN pairs];

-- One row a run: a key that was freed by `not_done` may run again.
CREATE VIEW effects AS
WITH latest AS (
    SELECT max(entry) AS entry FROM log.fact_effect GROUP BY seq
), runs AS (
    SELECT
        run.*, responsible,
        status = 'started'
            AND NOT (state IN ('accepted', 'waiting') AND handoffs.epoch = run.epoch) AS in_doubt
    FROM log.fact_effect AS run
    JOIN handoffs ON id = handoff
    SEMI JOIN latest USING (entry)
)
SELECT
    runs.seq, start.time, runs."case" AS case_id, runs.handoff, runs.key, runs.action, runs.object,
    start.content::JSON AS args, runs."by" AS author, runs.epoch,
    CASE WHEN in_doubt THEN 'in_doubt' WHEN runs.status = 'started' THEN 'running'
        ELSE runs.status END AS status,
    in_doubt,
    CASE
        WHEN runs.status <> 'started' THEN NULL
        WHEN responsible IN (SELECT name FROM agents WHERE revoked) THEN 'admin'
        ELSE responsible
    END AS owner,
    runs.content::JSON AS result, runs.grants, runs.approval,
    log.versions(runs.sources) AS sources, runs.relies_on, runs.redeemed_by, runs.settled_by,
    if(runs.settled_by IS NULL, NULL, runs.time) AS settled_at
FROM (
    SELECT * REPLACE (if(settled_by IS NULL, NULL, content) AS content) FROM runs
) AS runs
JOIN log.fact_effect AS start ON start.entry = runs.seq;

-- One row a request. The same digest is asked for anew after it was used.
CREATE VIEW approvals AS
WITH requests AS (
    SELECT
        seq, min(time) AS requested_at, max(entry) AS last, arg_min(content, entry) AS args,
        max(time) FILTER (status IN ('approved', 'denied')) AS decided_at
    FROM log.fact_approval
    GROUP BY seq
)
SELECT
    requests.seq, requested_at, digest, "case" AS case_id, handoff, key, action, object,
    args::JSON AS args, log.versions(sources) AS sources, "by" AS requested_by, roles,
    to_timestamp(list_min([consent.expires_at FOR consent IN consents]) / 1000) AS expires_at,
    CASE
        WHEN status IN ('used', 'denied') THEN status
        WHEN handoff NOT IN (SELECT id FROM log.open_handoffs) THEN 'abandoned'
        WHEN status = 'approved' AND expires_at <= now() THEN 'expired'
        ELSE status
    END AS status,
    [consent."by" FOR consent IN consents] AS approved_by, denied_by, decided_at,
    if(standing.status = 'used', entry, NULL) AS effect_seq
FROM requests
JOIN log.fact_approval AS standing ON entry = last;
