CREATE VIEW documents AS
SELECT "case" AS case_id, name, version, digest, size, media_type, "by" AS author, seq, time
FROM log.fact_document;

-- Documents are sources within their case alone.
CREATE VIEW source_versions AS
SELECT uri, NULL::VARCHAR AS case_id, version, entry AS seq, time FROM log.fact_source
UNION ALL
SELECT 'doc:' || name, "case", version::VARCHAR, entry, time FROM log.fact_document;

-- The handoffs above each child that hold sources. What a sibling brought to one of them from
-- `horizon` on is out of the child's sight.
CREATE VIEW log.ancestry AS
WITH RECURSIVE children AS MATERIALIZED (
    SELECT handoff, parent, entry FROM log.fact_opened WHERE parent IS NOT NULL
), ancestry AS (
    SELECT handoff, parent AS ancestor, 1 AS distance, entry AS horizon
    FROM children
    WHERE parent IN (SELECT handoff FROM log.fact_pinned)
    UNION ALL
    SELECT children.handoff, ancestor, distance + 1, horizon
    FROM ancestry JOIN children ON parent = ancestry.handoff
)
FROM ancestry;

-- The nearest pin names the version. A finished handoff keeps what it rested on at its end.
CREATE VIEW sources AS
WITH in_sight AS (
    SELECT handoff AS viewer, 0 AS distance, * FROM log.fact_pinned
    UNION ALL
    SELECT ancestry.handoff, distance, pin.*
    FROM log.ancestry
    JOIN log.fact_pinned AS pin ON pin.handoff = ancestor AND joined < horizon
), pins AS (
    SELECT
        viewer, case_id, state, responsible, uri,
        bool_or(binding) AS binding,
        bool_or(decisive) AS decisive,
        arg_max(
            {version: version, checked: checked, holder: handoff, author: "by", seq: seq},
            entry - (distance::BIGINT << 48)
        ) AS nearest
    FROM in_sight
    JOIN handoffs ON id = viewer
    WHERE deadline IS NOT NULL OR entry <= updated_seq
    GROUP BY ALL
), latest AS (
    SELECT uri, case_id, arg_max(version, seq) AS version, max(time) AS time
    FROM source_versions
    GROUP BY ALL
)
SELECT
    viewer AS handoff, pins.case_id, state, responsible, pins.uri,
    nearest.version AS version,
    latest.version AS current_version,
    CASE
        WHEN latest.version IS NULL THEN 'untracked'
        WHEN latest.version = nearest.version THEN 'current'
        ELSE 'changed'
    END AS status,
    nearest.checked AS checked, binding, decisive,
    nullif(nearest.holder, viewer) AS inherited_from,
    nearest.author AS pinned_by,
    nearest.seq AS pinned_seq,
    latest.time AS published_at
FROM pins
LEFT JOIN latest ON latest.uri = pins.uri
    AND latest.case_id IS NOT DISTINCT FROM if(starts_with(pins.uri, 'doc:'), pins.case_id, NULL);

CREATE VIEW impact AS
SELECT
    uri, version, current_version, handoff, state, responsible, decisive,
    state IN ('offered', 'accepted', 'waiting') AS open,
    binding, case_id, inherited_from,
    published_at AS changed_at
FROM sources
WHERE status = 'changed';

CREATE VIEW claims AS
WITH span AS (
    SELECT "case", claim, min(entry) AS first, max(entry) AS last, min(time) AS stated_at
    FROM log.fact_claim
    GROUP BY ALL
)
SELECT
    standing."case" AS case_id, standing.claim AS id, held.handoff, kind, text, draft, sources,
    about, value::JSON AS value, "by" AS author, confirmed_by, overruled_by, disputes,
    first AS stated_seq, stated_at, last AS updated_seq
FROM span
JOIN log.fact_claim AS standing ON standing.entry = last AND standing.claim = span.claim
JOIN log.fact_claim_held AS held ON held.entry = first AND held.claim = span.claim AND joined = 0;

CREATE VIEW open_points AS
WITH points AS (
    SELECT
        handoff, text, min(entry) AS raised_seq, min(time) AS raised_at,
        arg_max({author: "by", joined: joined, settler: settled_by, reason: reason}, entry) AS now,
        max(time) AS updated_at
    FROM log.fact_point
    GROUP BY ALL
)
SELECT
    handoff, text, now.settler IS NULL AS open, now.author AS raised_by, raised_seq, raised_at,
    now.joined > 0 AS from_child, now.settler AS settled_by, now.reason AS reason,
    if(open, NULL, updated_at) AS settled_at
FROM points;

-- It is resolved once either side is overruled, in whichever handoff of the case.
CREATE VIEW contradictions AS
WITH overruled AS (
    SELECT
        lost."case", lost.claim, lost.entry, lost.time, overruled_by, keep
    FROM log.fact_claim AS lost
    JOIN log.fact_resolved USING (entry)
    WHERE cause = 'overruled'
)
SELECT
    found.entry AS seq, found.time, found.handoff, found."case" AS case_id, about, found.claim,
    rival,
    coalesce(one.entry, other.entry) AS resolved_seq,
    CASE
        WHEN resolved_seq IS NOT NULL THEN 'resolved'
        WHEN found.handoff IN (SELECT id FROM log.open_handoffs) THEN 'open'
        ELSE 'abandoned'
    END AS status,
    coalesce(one.keep, other.keep) AS kept,
    coalesce(one.overruled_by, other.overruled_by) AS resolved_by,
    coalesce(one.time, other.time) AS resolved_at
FROM log.fact_contradicted AS found
LEFT JOIN overruled AS one ON one."case" = found."case" AND one.claim = found.claim
LEFT JOIN overruled AS other ON other."case" = found."case" AND other.claim = rival;
