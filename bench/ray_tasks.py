"""Prints, as JSON, how many empty tasks a second Ray runs under each of several settings.

The arguments are `together` or `in-turn`, and the number of tasks. In turn, the median task counts.
"""

import fcntl
import json
import os
import socket
import statistics
import struct
import sys
import tempfile
import time

SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
IFREQ = struct.Struct("16sH22x")


def bring_up_loopback():
    """Refuses to go on anywhere but in a new network namespace, where every interface is down."""
    with socket.socket() as control:
        for _, name in socket.if_nameindex():
            answer = fcntl.ioctl(control, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0))
            if IFREQ.unpack(answer)[1] & IFF_UP:
                sys.exit("this needs a network namespace of its own; run `cargo xtask bench tasks`")
        fcntl.ioctl(control, SIOCSIFFLAGS, IFREQ.pack(b"lo", IFF_UP))


def measure(pace, count, folder):
    # Everything that Ray does besides running tasks is turned off. It reads these on import.
    os.environ.update(
        RAY_AUTH_MODE="disabled",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_enable_metrics_collection="0",
        RAY_enable_timeline="0",
        RAY_memory_monitor_refresh_ms="0",
        RAY_task_events_report_interval_ms="0",
    )
    import ray

    cores = len(os.sched_getaffinity(0))
    ray.init(num_cpus=cores, include_dashboard=False, log_to_driver=False, _temp_dir=folder)
    rates = {}
    for workers in sorted({1, cores, 2 * cores, 4 * cores, 8 * cores}):
        share = round(cores / workers, 4)
        task = ray.remote(num_cpus=share, max_retries=0, enable_task_events=False)(lambda: None)
        size, batches = (count, 1) if pace == "together" else (1, count)

        def seconds():
            start = time.perf_counter()
            assert ray.get([task.remote() for _ in range(size)]) == [None] * size
            return time.perf_counter() - start

        # The first pass starts the workers and sends them the function; the second counts.
        for _ in range(2):
            median = statistics.median(seconds() for _ in range(batches))
        rates[f"num_cpus={share}"] = round(size / median)
    ray.shutdown()
    return rates


if __name__ == "__main__":
    bring_up_loopback()
    # Ray writes notices to standard output, which is for the result alone.
    result = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with result, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        json.dump(measure(sys.argv[1], int(sys.argv[2]), folder), result)
