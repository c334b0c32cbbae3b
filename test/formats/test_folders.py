import cv2
import numpy as np
import pytest
from data_sets import save

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats import png
from ros2_gbp_slam.formats.codecs import decode_pixels
from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera

LAYOUTS = "tum", "kitti", "euroc"
PARTNERS = {"tum": "depth", "kitti": "image_1", "euroc": "mav0/cam1/data"}


def assert_reads_as(folder, saved):
    read = read_folder(folder)
    assert read.frame_count == 4
    assert read.rig.camera.pinhole(False) == saved.rig.camera.pinhole(False)
    assert read.rig.baseline == pytest.approx(saved.rig.baseline)
    assert read.ground_truth.stamps.tolist() == saved.stamps.tolist()
    truths = (se3.to_matrix(each.ground_truth.poses) for each in (read, saved))
    np.testing.assert_allclose(*truths, atol=1e-5)
    for frame, expected in zip(read.frames, saved.frames, strict=True):
        assert frame.stamp == expected.stamp
        assert (frame.image == cv2.cvtColor(expected.image, cv2.COLOR_BGR2GRAY)).all()
        if expected.right is None:
            np.testing.assert_allclose(frame.depth * frame.depth_scale, expected.depth / 1000)
            assert (frame.colour() == expected.image).all()
        else:
            assert (frame.right == expected.right).all()
    return read


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_gives_what_was_saved_however_its_text_was_edited(tmp_path, layout):
    saved = save(layout, tmp_path / "set")
    rig = assert_reads_as(tmp_path / "set", saved).rig
    if layout == "euroc":
        np.testing.assert_allclose(rig.left_T_right, saved.rig.left_T_right, atol=1e-9)
        np.testing.assert_array_equal(rig.right.distortion, saved.rig.right.distortion[:4])
    for path in sorted((tmp_path / "set").rglob("*")):
        if path.suffix in (".txt", ".csv", ".yaml"):
            text = path.read_text().replace("\n", "\r\n\r\n")
            if path.suffix != ".yaml":
                text = "My first recording\r\n" + text.replace(" ", "\t")
            path.unlink()
            path.with_name(path.name.upper()).write_bytes(text.encode("utf-8-sig"))
    assert_reads_as(tmp_path / "set", saved)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "ends early"),
        (lambda path: path.write_text("<html>"), "neither PNG nor JPEG"),
        (lambda path: cv2.imwrite(str(path), np.ones((70, 90), np.uint16)), "90x70 pixels"),
    ],
)
def test_a_bad_image_is_named_and_costs_only_its_frame(tmp_path, layout, damage, cause):
    saved, errors = save(layout, tmp_path / "set"), []
    victim = sorted((tmp_path / "set" / PARTNERS[layout]).iterdir())[0]
    damage(victim)
    frames = read_folder(tmp_path / "set", errors.append).frames
    assert [frame.stamp for frame in frames] == saved.stamps[1:].tolist()
    (error,) = map(str, errors)
    assert cause in error and victim.name in error


@pytest.mark.parametrize(
    ("layout", "name", "old", "new", "cause"),
    [
        ("tum", "camera.yaml", "width: 96", "width: 640", "for 640x72 pixels, .* have 96x72"),
        ("tum", "camera.yaml", "[72.0", "[0", "camera.yaml: focal lengths must be positive"),
        ("tum", "camera.yaml", "camera_matrix", "matrix", "has no camera_matrix"),
        ("tum", "camera.yaml", None, None, "no camera.yaml.* --camera FX,FY,CX,CY"),
        ("tum", "depth.txt", None, None, "depth.txt: No such file"),
        ("tum", "rgb.txt", "1.050000 ", "1,05 ", "rgb.txt, line 3: '1,05' is not a time"),
        ("kitti", "calib.txt", "P1", "P7", "no line 'P1:'"),
        ("kitti", "calib.txt", "-8.64", "8.64", "baseline is -0.12 m"),
        ("kitti", "times.txt", "1.1000", "1.0000", "line 3: the time is not later"),
        ("euroc", "mav0/cam1/sensor.yaml", "[96, 72]", "[752, 480]", "752x480 .* have 96x72"),
        ("euroc", "mav0/cam0/sensor.yaml", "radial-tangential", "fov", "'fov' is not one of"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tmp_path, layout, name, old, new, cause):
    save(layout, tmp_path / "set")
    path = tmp_path / "set" / name
    if old is None:
        path.unlink()
    else:
        path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_folder(tmp_path / "set")


def test_given_intrinsics_replace_the_file_and_bad_truth_costs_only_itself(tmp_path):
    save("tum", tmp_path / "set")
    (tmp_path / "set/groundtruth.txt").write_text("1 2 3")
    errors, camera = [], Camera(70, 71, 48, 36)
    read = read_folder(tmp_path / "set", errors.append, camera=camera)
    assert (read.rig.camera.pinhole(False), read.ground_truth) == (camera, None)
    assert len(list(read.frames)) == 4
    assert "no ground truth" in str(errors[0])


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_our_png_decoder_agrees_with_libpng(kind):
    random, (rows, columns) = np.random.default_rng(0), np.indices((120, 61))
    bands = [rows * 0, columns**2, rows * 301 + columns % 7 * 99, rows * columns, rows + columns]
    pixels = (np.choose(rows // 24, bands) + random.integers(0, 3, rows.shape)).astype(kind)
    data = cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1].tobytes()
    assert png.read_header(data).is_plain_grey
    np.testing.assert_array_equal(decode_pixels(data), pixels)
