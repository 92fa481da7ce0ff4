-- Which agents are refused, and for what?
SELECT
    author, code, count(*) AS refusals, max(time) AS latest_at, max(seq) AS latest_seq,
    arg_max(message, seq) AS latest_message
FROM events
WHERE outcome <> 'applied' AND NOT duplicate
GROUP BY ALL
ORDER BY refusals DESC, author, code
