import json

from matplotlib.image import imread


def test_the_room_is_mapped_from_images_and_its_loop_closes(gbp_slam):
    report = json.loads(gbp_slam("demo", "--json").out)
    assert report["loops"] >= 1
    assert report["drift_after"] < report["drift_before"]
    assert report["rms_error_after"] < 0.02
    assert report["cloud_points"] > 50_000
    assert imread("gbp-slam-demo.png")[..., :3].min() < 0.5


def test_the_loop_takes_back_the_drives_drift(gbp_slam):
    report = json.loads(gbp_slam("demo", "--drive", "--json").out)
    assert report["drift_before"] > 0.005 * report["distance"]
    assert report["drift_after"] < report["drift_before"] / 5
    assert report["rms_error_after"] < report["rms_error_before"]
    assert imread("gbp-slam-demo.png")[..., :3].min() < 0.5


def test_the_saved_bag_replays(gbp_slam):
    assert "Drift before" in gbp_slam("demo", "--keyframes", 50, "--bag", "drive").out
    report = json.loads(gbp_slam("run", "drive", "-o", "out", "--json").out)
    assert (report["keyframes"], report["ate_keyframes"], len(report["loops"])) == (50, 50, 1)
