FROM events WHERE seq = $seq
