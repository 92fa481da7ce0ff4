"""`batonlog bench` on one replica, then on three. All nodes share this machine and its disk."""

import argparse
import json
import tempfile
from pathlib import Path

from batonlog.threads import run_loop
from batonlog_service.bench import measure
from batonlog_service.cluster.local import LocalCluster
from batonlog_service.scratch import scratch_service


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    parser.add_argument("--standbys", type=int, default=0, help="aggregators beside the leader")
    parser.add_argument("--tls", action="store_true", help="for the cluster's clients and routes")
    options = parser.parse_args()
    with scratch_service() as service:
        one = run_loop(measure(service, options.seconds))
    with (
        tempfile.TemporaryDirectory(prefix="batonlog-") as folder,
        LocalCluster(Path(folder), 1 + options.standbys, tls=options.tls) as cluster,
    ):
        three = run_loop(measure(cluster, options.seconds))
    print(json.dumps({"one_replica": one, "three_replicas": three}))


if __name__ == "__main__":
    main()
