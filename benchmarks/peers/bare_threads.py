"""The bare loop on several threads at once, each with its own client."""

from concurrent.futures import ThreadPoolExecutor

import work
from bare_loop import play


def side_by_side(url, threads):
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(play, [url] * threads, [work.ROUNDS] * threads))


if __name__ == "__main__":
    work.measure(side_by_side)
