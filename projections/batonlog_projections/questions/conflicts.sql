-- Who sent other content under a used ID? With both payloads.
SELECT seq, time, author, kind, key, differs, body, original_seq, original_author, original_body
FROM conflicts
ORDER BY seq DESC
