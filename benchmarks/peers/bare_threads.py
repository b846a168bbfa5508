"""The bare loop on the requests of a named schedule. Usage: bare_threads.py URL THREADS SCHEDULE

Each thread plays one replicate with a client of its own, and forks where the schedule does.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import work
from bare_loop import START, go_on


def side_by_side(url, threads):
    certificates = httpx.create_ssl_context()  # They are slow to load, so that is done once.

    def replicate(_):
        client = httpx.Client(base_url=url, verify=certificates)
        histories = {"": START}
        for path, turns in work.segments(sys.argv[3]).items():
            histories[path] = go_on(client, histories[path[:-1]], turns)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(replicate, range(threads)))


if __name__ == "__main__":
    work.measure(side_by_side)
