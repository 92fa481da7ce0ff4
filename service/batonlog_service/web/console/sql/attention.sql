-- The newest few of each kind of thing that waits for someone, and how many there are of it.
WITH items AS (
    SELECT
        1 AS rank, 'doubt' AS kind, seq, time, handoff, owner AS agent,
        action || ' on ' || object AS text
    FROM effects WHERE in_doubt
    UNION ALL
    SELECT 2, 'overdue', updated_seq, deadline, id, responsible, state || ', past its deadline'
    FROM log.open_handoffs WHERE deadline < now()
    UNION ALL
    SELECT 3, 'contradiction', max(seq), max(time), handoff, NULL, 'claims disagree about ' || about
    FROM contradictions WHERE status = 'open' GROUP BY handoff, about
    UNION ALL
    SELECT
        4, 'outdated', 0, max(changed_at), handoff, responsible,
        min(uri || ' went from ' || version || ' to ' || current_version)
    FROM impact WHERE open AND decisive GROUP BY handoff, responsible
    UNION ALL
    SELECT 5, 'escalated', updated_seq, updated_at, id, responsible, reason
    FROM log.open_handoffs WHERE escalations > 0
    UNION ALL
    SELECT 6, 'conflict', entry, time, key, NULL, 'differs in ' || array_to_string(differs, ', ')
    FROM log.fact_conflicted WHERE time > now() - INTERVAL 24 HOURS
)
SELECT kind, seq, time, handoff, agent, left(text, 200) AS text, count(*) OVER kinds AS total
FROM items
WINDOW kinds AS (PARTITION BY kind)
QUALIFY row_number() OVER (kinds ORDER BY time DESC, seq DESC, handoff) <= $each
ORDER BY rank, time DESC, seq DESC, handoff
