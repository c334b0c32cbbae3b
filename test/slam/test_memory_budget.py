import numpy as np
import pytest

from ros2_gbp_slam import Config, Keyframe, Loop, Slam, simulate_drive
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.mapping.heirs import Heirs


def rms(poses, others):
    return np.sqrt(((poses - others)[:, :3] ** 2).sum(axis=1).mean())


@pytest.mark.parametrize("solver", ["gbp", "cgnr"])
def test_a_long_drive_keeps_its_budget_and_closes_its_loop(mapped, solver):
    drive = simulate_drive(500, features=60, loop_interval=22)
    stamps, truth = drive.ground_truth
    slam, sizes, gone = (
        Slam(config=Config(solver, window=10, memory_budget=2.5, tile_bytes=65536)),
        [],
        [],
    )
    slam.on_orphans = gone.extend
    for event in drive.events:
        if isinstance(event, Keyframe):
            slam.step()
            sizes.append(slam.solver.statistics()["bytes"])
        slam.add(event)
    slam.finish()
    slam.close()
    whole, snapshot = mapped(drive.events), slam.snapshot()
    whole.finish()
    assert max(sizes) < 2.5e6 < whole.statistics()["bytes"] / 2
    assert rms(slam.poses(stamps), truth) < 1.5 * rms(whole.poses(stamps), truth)
    assert [slam.verdict(e) for e in drive.events if isinstance(e, Loop)] == [True] * 3
    assert sorted([*gone, *snapshot.landmark_ids]) == whole.snapshot().landmark_ids.tolist()
    assert not slam.take_notices()


def test_thinning_keeps_poses_and_their_uncertainty(mapped):
    drive = simulate_drive(200, laps=0.5, features=60)
    thin, whole = mapped(drive.events, memory_budget=2), mapped(drive.events)
    sigmas = []
    for slam in thin, whole:
        slam.finish()
        covariance = slam.snapshot().latest.covariance
        sigmas.append(np.sqrt(covariance.diagonal()))
    assert thin.snapshot().keyframe_count < 120
    np.testing.assert_allclose(*sigmas, rtol=0.3)
    stamps = drive.ground_truth.stamps
    assert rms(thin.poses(stamps), whole.poses(stamps)) < 0.3 * np.linalg.norm(sigmas[1][:3])


def test_a_budget_that_cannot_hold_is_reported(mapped):
    slam = mapped(simulate_drive(60, laps=0.5).events, memory_budget=0.1)
    assert [notice.split()[0] for notice in slam.take_notices()] == ["memory_budget"]


def test_a_merged_keyframe_follows_its_heirs_heir():
    poses, heirs = se3.exp(np.random.default_rng(0).normal(size=(9, 6))), Heirs()
    for merged, kept in ([1, 2, 4], [0, 0, 3]), ([7], [6]), ([3, 6], [0, 5]):
        heirs.add(np.array(merged), np.array(kept), se3.between(poses[kept], poses[merged]))
    found, offsets = heirs.find(np.arange(9))
    assert found.tolist() == [0, 0, 0, 0, 0, 5, 5, 5, 8]
    np.testing.assert_allclose(se3.compose(poses[found], offsets), poses, atol=1e-12)
    loop = heirs.redirect(Loop(4, 7, se3.between(poses[4], poses[7]), np.eye(6)))
    np.testing.assert_allclose(loop.pose, se3.between(poses[0], poses[5]), atol=1e-12)
