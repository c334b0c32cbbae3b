"""Which views have codes like these? A hash table on the codes' first bits, probed many times.

A query also tries the keys that its least certain bits would have given, until it has compared
a fixed number of entries. So its cost has a bound that does not depend on the map.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.places.blobs import Singles
from ros2_gbp_slam.frontend.places.descriptors import KEY_BITS, WORDS, Codes
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.tables import GROWTH, Records, Row, record
from ros2_gbp_slam.simd.bits import count_ones
from ros2_gbp_slam.simd.jit import inline, kernel

DOUBTFUL_BITS = 5
MOST_COMPARED = 1000  # entries, for each code of a query
FURTHEST = 34  # bits by which an entry may differ, and still get a vote
VOTES = np.exp(-((np.arange(FURTHEST + 1) / 18) ** 2))

BUCKET = record(start="i8", count="i4", room="i4")
ENTRY = np.dtype([("code", "u8", WORDS), ("owner", "i4")])


class Index:
    """Each bucket's entries lie together. One that is full moves to the end, with more room."""

    def __init__(self, owned: Sequence[Codes] = ()) -> None:
        """Owners are numbered from 0."""
        self._buckets = np.zeros(2**KEY_BITS, BUCKET)
        keys = np.concatenate([np.empty(0, np.uint64), *(codes[:, 0] for codes in owned)])
        self._buckets["room"] = np.bincount(
            keys.view(np.int64) % 2**KEY_BITS, minlength=2**KEY_BITS
        )
        self._entries, self._end = np.empty(0, ENTRY), 0
        self._grow()
        for owner, codes in enumerate(owned):
            self.add(owner, codes)

    def add(self, owner: int, codes: Codes) -> None:
        while len(codes):
            done, self._end = _insert(self._buckets, self._entries, self._end, owner, codes)
            codes = codes[done:]
            if len(codes):
                self._grow()

    def vote(self, codes: Codes, margins: Singles, eligible: NDArray[np.bool_]) -> Floats:
        """A score for each owner."""
        doubtful = np.ascontiguousarray(np.argsort(margins, axis=1)[:, :DOUBTFUL_BITS])
        return _vote(self._buckets, self._entries, codes, doubtful, eligible)

    def _grow(self) -> None:
        """Also closes the gaps that moved buckets have left."""
        rooms = self._buckets["room"]
        larger = np.empty(int(GROWTH * rooms.sum() + 2 * rooms.max()) + 2**KEY_BITS, ENTRY)
        self._entries, self._end = larger, _pack(self._buckets, self._entries, larger)


@inline
def _key(code: Codes) -> int:
    return int(np.int64(code[0]) & (2**KEY_BITS - 1))


@inline
def _move(bucket: Row, source: Records, target: Records, start: int) -> int:
    """Returns the end of the bucket's new place."""
    for k in range(bucket.count):
        target[start + k] = source[bucket.start + k]
    bucket.start = start
    return int(start + bucket.room)


@kernel
def _insert(
    buckets: Records, entries: Records, end: int, owner: int, codes: Codes
) -> tuple[int, int]:
    """Returns how many codes there was room for, and the new end."""
    for i in range(len(codes)):
        bucket = buckets[_key(codes[i])]
        if bucket.count == bucket.room:
            room = bucket.room + bucket.room // 4 + 4
            if end + room > len(entries):
                return i, end
            bucket.room = room
            end = _move(bucket, entries, entries, end)
        entry = entries[bucket.start + bucket.count]
        for word in range(WORDS):
            entry.code[word] = codes[i, word]
        entry.owner = owner
        bucket.count += 1
    return len(codes), end


@kernel
def _pack(buckets: Records, entries: Records, larger: Records) -> int:
    end = 0
    for key in range(len(buckets)):
        end = _move(buckets[key], entries, larger, end)
    return end


@kernel
def _vote(
    buckets: Records,
    entries: Records,
    codes: Codes,
    doubtful: NDArray[np.int64],
    eligible: NDArray[np.bool_],
) -> Floats:
    """A code votes once for each owner, and for less if it has many to vote for."""
    scores, best = np.zeros(len(eligible)), np.zeros(len(eligible))
    owners = np.empty(MOST_COMPARED, np.int64)
    for i in range(len(codes)):
        code, budget, found = codes[i], MOST_COMPARED, 0
        for probe in range(2**DOUBTFUL_BITS):
            key = _key(code)
            for bit in range(DOUBTFUL_BITS):
                key ^= (probe >> bit & 1) << doubtful[i, bit]
            bucket = buckets[key]
            some = entries[bucket.start : bucket.start + min(bucket.count, budget)]
            for k in range(len(some)):
                entry, distance = some[k], 0
                for word in range(WORDS):
                    distance += count_ones(entry.code[word] ^ code[word])
                if distance <= FURTHEST and eligible[entry.owner]:
                    owners[found] = entry.owner
                    found += best[entry.owner] == 0
                    best[entry.owner] = max(best[entry.owner], VOTES[distance])
            budget -= len(some)
            if not budget:
                break
        total = 0.0
        for k in range(found):
            total += best[owners[k]]
        for k in range(found):
            vote, best[owners[k]] = best[owners[k]], 0.0
            scores[owners[k]] += vote * np.sqrt(vote / total)
    return scores
