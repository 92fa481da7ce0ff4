"""The NATS names of a workspace."""

# The part of an agent's inbox that all its processes hear.
EVERY_SESSION = "all"


class Subjects:
    def __init__(self, workspace: str) -> None:
        self.prefix = f"baton.{workspace}"
        self.ledger = f"{self.prefix}.ledger"
        self.intake_stream = f"INTAKE_{workspace}"
        self.ledger_stream = f"LEDGER_{workspace}"

    def intake(self, agent: str) -> str:
        return f"{self.prefix}.in.{agent}"

    def ask(self, agent: str) -> str:
        return f"{self.prefix}.ask.{agent}"

    def inbox(self, agent: str, session: str) -> str:
        return f"{self.prefix}.box.{agent}.{session}"

    def replies(self, agent: str) -> str:
        """Under this prefix the broker acknowledges what an agent publishes."""
        return f"{self.prefix}.ack.{agent}"

    def internal(self, name: str) -> str:
        """Between the service's own processes. No agent can reach these."""
        return f"{self.prefix}.service.{name}"
