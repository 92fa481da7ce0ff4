-- Which work rests on an outdated version of a source? Open work comes first.
SELECT handoff, state, responsible, uri, version, current_version, decisive, changed_at
FROM impact
ORDER BY open DESC, changed_at DESC, handoff, uri
