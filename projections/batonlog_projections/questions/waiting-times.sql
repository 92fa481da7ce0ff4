-- How long does work wait to be accepted, by recipient? In seconds, from its latest offer.
WITH waits AS (
    SELECT recipient, (accepted_ms - offered_ms) / 1000 AS seconds
    FROM (
        SELECT hash(handoff, epoch) AS turn, recipient, epoch_ms(time) AS accepted_ms
        FROM steps
        WHERE cause = 'accepted'
    )
    JOIN (
        SELECT hash(handoff, epoch + 1) AS turn, max(epoch_ms(time)) AS offered_ms
        FROM steps
        WHERE state = 'offered' AND cause NOT IN ('adopted', 'sender_revoked', 'offerer_revoked')
        GROUP BY turn
    ) USING (turn)
), past AS (
    SELECT
        recipient, count(*) AS accepted, quantile_disc(seconds, [0.5, 0.95]) AS quantiles,
        max(seconds) AS longest
    FROM waits
    GROUP BY recipient
), present AS (
    SELECT recipient, count(*) AS waiting, min(updated_at) AS waiting_since
    FROM handoffs
    WHERE state = 'offered'
    GROUP BY recipient
)
SELECT
    recipient, coalesce(accepted, 0) AS accepted, quantiles[1] AS median, quantiles[2] AS p95,
    longest, coalesce(waiting, 0) AS waiting, waiting_since
FROM past
FULL JOIN present USING (recipient)
ORDER BY p95 DESC NULLS FIRST, recipient
