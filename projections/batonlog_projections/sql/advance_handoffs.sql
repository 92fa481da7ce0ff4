-- Brings the handoff tables up to the last move that each has made in one commit.
CREATE TEMP TABLE advanced AS
WITH origins AS (
    SELECT
        handoff AS id, "case" AS case_id, parent, author, entry AS offer_seq, time AS offered_at,
        content AS goal
    FROM new_fact_opened
    UNION ALL
    SELECT id, case_id, parent, author, offer_seq, offered_at, goal FROM log.open_handoffs
)
SELECT
    origins.*, sender, recipient, state, responsible, holder, epoch, attempt, hops, escalations,
    CASE WHEN state IN ('offered', 'accepted', 'waiting') THEN to_timestamp(least(
        CASE WHEN state = 'offered' THEN accept_by END,
        nullif(complete_by, 0),
        nullif(lease_until, 0)
    ) / 1000) END AS deadline,
    reason, entry AS updated_seq, time AS updated_at
FROM latest_moves AS move
JOIN origins ON origins.id = move.handoff;

DELETE FROM log.open_handoffs WHERE id IN (SELECT id FROM advanced);
INSERT INTO log.open_handoffs FROM advanced WHERE deadline IS NOT NULL;
INSERT INTO log.closed_handoffs FROM advanced WHERE deadline IS NULL;
DROP TABLE advanced;
