import cv2
import numpy as np

from ros2_gbp_slam.frontend.places.alignment import FURTHEST, pair_features
from ros2_gbp_slam.frontend.places.blobs import find_blobs, scale_space
from ros2_gbp_slam.frontend.places.descriptors import KEY_BITS, encode
from ros2_gbp_slam.frontend.places.index import Index


def random_codes(random, count):
    return random.integers(0, 2**64, (count, 2), np.uint64)


def test_pairs_are_those_of_opencv():
    random = np.random.default_rng(0)
    a = random_codes(random, 300)
    b = random.permutation(a ^ (random_codes(random, 300) & random_codes(random, 300)))[:200]
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(a.view(np.uint8), b.view(np.uint8))
    expected = [[m.queryIdx, m.trainIdx, m.distance] for m in matches if m.distance <= FURTHEST]
    assert 100 < len(expected) < 200
    assert pair_features(a, b.T.copy()).tolist() == expected


def test_the_index_finds_codes_with_doubtful_bits_flipped_however_it_grew():
    random = np.random.default_rng(1)
    owned = [random_codes(random, 400) for _ in range(300)]
    grown, everyone = Index(), np.ones(len(owned), bool)
    for owner, codes in enumerate(owned):
        grown.add(owner, codes)
    margins = np.ones((400, KEY_BITS), np.float32)
    margins[:, [2, 9]] = 0.1
    for owner in 0, 150, 299:
        query = owned[owner] ^ np.array([1 << 2 | 1 << 9, 0xFF], np.uint64)
        scores = grown.vote(query, margins, everyone)
        assert scores[owner] > 0.99 * scores.sum() > 250
        np.testing.assert_allclose(Index(owned).vote(query, margins, everyone), scores)


def test_a_blob_is_found_in_the_same_place_at_every_scale():
    rows, columns = np.indices((200, 240))
    image = 200 * np.exp(-((columns - 121.3) ** 2 + (rows - 90.6) ** 2) / 50)
    for smooth, size, origin in scale_space(image.round().astype(np.uint8)):
        np.testing.assert_allclose(
            find_blobs(smooth, 1)[0] * size + origin, [121.3, 90.6], atol=0.3
        )


def test_codes_are_those_that_saved_maps_hold():
    """If this fails, old maps cannot be recognised: raise the map file's version."""
    waves = np.sin(np.arange(13 * 13 * 2) ** 1.5).reshape(13, 13, 2)
    codes, _ = encode((100 + 50 * waves).astype(np.float32))
    saved = np.array(
        [[0x471FCA2D80BE879D, 0x3405119AE38073D1], [0x375EF32ECBE235DA, 0x39B5D48869F93746]],
        np.uint64,
    )
    assert np.unpackbits((codes ^ saved).view(np.uint8)).sum() <= 6
