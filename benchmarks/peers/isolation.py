"""Moves this script into a network namespace from which nothing can leave the machine."""

import json
import os
import subprocess
import sys

_INSIDE = "BATONLOG_PEER_NAMESPACE"


def keep_to_loopback() -> None:
    """Start the script over in a new namespace. Returns only where loopback is all there is."""
    if _INSIDE not in os.environ:
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", "--net", *as_root, *sys.orig_argv]
        os.execvpe("unshare", command, os.environ | {_INSIDE: "1"})
    subprocess.run(["ip", "link", "set", "dev", "lo", "up"], check=True)
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if others := {link["ifname"] for link in links if link} - {"lo"}:
        sys.exit(f"Refusing to run: the network also has {', '.join(sorted(others))}.")
