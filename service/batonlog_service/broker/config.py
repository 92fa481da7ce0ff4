"""The configuration of a nats-server that keeps what it has acknowledged."""

import json
from pathlib import Path
from typing import Any

from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from batonlog_service.broker.accounts import Authority


def server_config(authority: Authority, store: Path, **more: Any) -> str:
    """JSON, which nats-server reads as its own format."""
    system = authority.system_account.public
    config = {
        "max_payload": BROKER_PAYLOAD_BYTES_MAX,
        "max_pending": 8 * BROKER_PAYLOAD_BYTES_MAX,
        "jetstream": {
            "store_dir": str(store),
            "sync_interval": "always",
            # The default is fixed at the start, and then refuses writes however much room is made.
            "max_file_store": 2**60,
        },
        "operator": authority.operator_jwt(),
        "resolver": {
            "type": "full",
            "interval": "2s" if "cluster" in more else "10m",
            "dir": str(store / "accounts"),
        },
        # Only this one: a preloaded account overwrites its own revocations at every start.
        "resolver_preload": {system: authority.system_account_jwt()},
    }
    return json.dumps(config | more, indent=2, ensure_ascii=False)
