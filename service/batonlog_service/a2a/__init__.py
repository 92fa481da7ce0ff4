"""An agent of this workspace, served as an A2A agent. A task is a handoff; a context is a case."""
