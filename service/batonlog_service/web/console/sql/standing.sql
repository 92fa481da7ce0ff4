-- All handoffs by state, and the agents that are responsible for the most open ones.
SELECT 'state' AS kind, state AS name, count(*) AS handoffs FROM handoffs GROUP BY state
UNION ALL (
    SELECT 'agent', responsible, count(*) AS handoffs
    FROM log.open_handoffs
    GROUP BY responsible
    ORDER BY handoffs DESC, responsible
    LIMIT 7
)
ORDER BY handoffs DESC, name
