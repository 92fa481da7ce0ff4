SELECT offer_seq, offered_at, updated_at, escalations FROM handoffs WHERE id = $handoff
