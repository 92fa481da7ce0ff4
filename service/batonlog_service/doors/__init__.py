"""Ways in for agents that don't use the SDK. Each signs for its caller, and has no rules."""
