PRAGMA journal_mode = OFF;
PRAGMA cache_size = -65536;

-- From the ledger. `event` stands for author and ID; it, `content`, `gist`, `nonce` and `move`
-- are 64-bit hashes.
CREATE TABLE entries (seq INTEGER PRIMARY KEY, event, content, gist, nonce, go, repeats, conflicts);
CREATE INDEX entries_by_event ON entries (event, seq);
CREATE TABLE moves (move INTEGER);
CREATE TABLE runs (case_id TEXT, key TEXT, seq INTEGER, status TEXT, idempotent);
CREATE TABLE briefs (handoff TEXT, case_id TEXT, items BLOB);
CREATE TABLE marks (case_id, name, mark, PRIMARY KEY (case_id, name, mark)) WITHOUT ROWID;

-- From the clients and the target.
CREATE TABLE heard (event, gist, seq, nonce, go, who);
CREATE TABLE told (move INTEGER, what);
CREATE TABLE received (handoff TEXT, items BLOB);
CREATE TABLE stored (event, what);
CREATE TABLE hits (case_id TEXT, key TEXT);

CREATE VIEW deliveries AS
SELECT handoff, case_id, briefs.items, received.items FROM received JOIN briefs USING (handoff);

-- check repeat: seq {} repeats seq {}, and was decided anew
SELECT again.repeats AND again.gist = first.gist, again.seq, first.seq
FROM entries again
JOIN entries first ON first.seq = (SELECT min(seq) FROM entries WHERE event = again.event)
WHERE again.seq > first.seq AND again.content = first.content;

-- check conflict: seq {} has the ID of seq {} with other content, and is no conflict
SELECT again.conflicts, again.seq, first.seq
FROM entries again
JOIN entries first ON first.seq = (SELECT min(seq) FROM entries WHERE event = again.event)
WHERE again.seq > first.seq AND again.content != first.content;

-- check verdict_kept: {} got a verdict, said to be at seq {}, that the ledger does not have
SELECT EXISTS (SELECT 1 FROM entries WHERE event = heard.event AND gist = heard.gist)
    OR EXISTS (SELECT 1 FROM entries WHERE seq = heard.seq AND gist = heard.gist AND event IS NULL),
    who, seq
FROM heard;

-- check intake_kept: the event {} is missing, or has overtaken an earlier one
SELECT seq > lag(seq, 1, 0) OVER (ORDER BY place), what
FROM (
    SELECT rowid AS place, what, (SELECT min(seq) FROM entries WHERE event = stored.event) AS seq
    FROM stored
);

-- check one_go: {} was told to go, on the strength of another call at seq {}
SELECT entries.go AND entries.nonce = heard.nonce, who, seq
FROM heard LEFT JOIN entries USING (seq)
WHERE heard.go;

-- check news_kept: a client was told of {}
SELECT move IN (SELECT move FROM moves), what FROM told;

-- check one_start: in the case {} the key {} started again at seq {}
SELECT before IS NULL OR before = 'not_done' OR (before = 'started' AND idempotent), case_id, key, seq
FROM (SELECT *, lag(status) OVER (PARTITION BY case_id, key ORDER BY seq) AS before FROM runs)
WHERE status = 'started';

-- check one_effect: in the case {} the key {} has {} hits, {} starts and {} reports of done
SELECT sum(hit) <= min(1, sum(started)) AND sum(done) <= sum(hit),
    case_id, key, sum(hit), sum(started), sum(done)
FROM (
    SELECT case_id, key, 1 AS hit, 0 AS started, 0 AS done FROM hits
    UNION ALL
    SELECT case_id, key, 0, status = 'started', status = 'done' FROM runs
)
GROUP BY case_id, key;
