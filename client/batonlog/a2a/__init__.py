"""A remote A2A agent as a recipient. Needs `batonlog[a2a]`."""

from batonlog.extras import needing

with needing("batonlog[a2a]"):
    from batonlog.a2a.bridge import Bridge

__all__ = ["Bridge"]
