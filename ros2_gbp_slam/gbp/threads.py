"""Share each superstep's tiles among threads. The result does not depend on their number."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from ros2_gbp_slam.gbp.supersteps import SUPERSTEPS, iterate
from ros2_gbp_slam.gbp.work import Work

LEAST_SHARE = 8 << 20  # bytes of tiles for one thread: less is done before another thread wakes


def run_iterations(work: Work, count: int, stop_error: float, threads: int, tile_bytes: int) -> int:
    """Iterate `count` times, or until a mean error. Returns the count."""
    tiles = len(work.routes.tiles)
    threads = min(threads, tiles, tiles * tile_bytes // LEAST_SHARE)
    if threads < 2:
        return iterate(work, (0, len(SUPERSTEPS)), (0, tiles), tiles and count, stop_error)[0]
    own, *others = pairwise(tiles * k // threads for k in range(threads + 1))
    with ThreadPoolExecutor(len(others), "tiles") as pool:
        for done in range(count):
            for span in pairwise(range(len(SUPERSTEPS) + 1)):
                shares = [pool.submit(iterate, work, span, each, 1, stop_error) for each in others]
                _, reached = iterate(work, span, own, 1, stop_error)
                for share in shares:
                    share.result()
            if reached:
                return done + 1
    return count
