"""Three NATS nodes that workspaces share: their files, and a way to run them on one machine."""
