"""The error that every way of getting nats-server ends in when it fails."""


class ServerUnavailable(Exception):
    """No usable nats-server was found or fetched. The message is written for the operator."""
