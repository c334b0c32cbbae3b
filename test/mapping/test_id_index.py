import numpy as np

from ros2_gbp_slam.mapping.id_index import UNKNOWN, IdIndex


def test_it_agrees_with_a_dict():
    random, index, model = np.random.default_rng(0), IdIndex(), {}
    every = np.append(np.arange(300), 2**32 - 1)
    for _ in range(50):
        assert index.find(every).tolist() == [model.get(each, UNKNOWN) for each in every]
        ids, indices = random.choice(every, 40), random.integers(-9, 20, 40).clip(UNKNOWN)
        index.assign(ids, indices)
        model.update(zip(ids.tolist(), indices.tolist(), strict=True))


def test_a_number_that_is_no_id_is_unknown():
    index = IdIndex()
    index.assign(np.array([3]), np.array([7]))
    assert index.find(np.array([3.0, 3.5, -3, 2**32 + 3])).tolist() == [7, *[UNKNOWN] * 3]
