SELECT offer_seq, offered_at, updated_at FROM handoffs WHERE id = $handoff
