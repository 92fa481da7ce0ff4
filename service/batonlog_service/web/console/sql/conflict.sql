SELECT entry AS seq, kind, key, differs, original_seq FROM log.fact_conflicted WHERE entry = $seq
