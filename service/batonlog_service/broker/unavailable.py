"""The error that every way of getting nats-server ends in when it fails."""

from batonlog_service.workspace import Fatal


class ServerUnavailable(Fatal):
    """No usable nats-server was found or fetched."""
