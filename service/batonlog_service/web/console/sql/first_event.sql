SELECT epoch_ms(time) AS time FROM events WHERE seq = 1
