import pytest


@pytest.fixture
def small_is_large(monkeypatch):
    """All keyframes but the newest three retire, however small the map."""
    for name, value in {"LARGE_MAP": 0, "RECENT": 0, "LEAST_RECENT": 3}.items():
        monkeypatch.setattr(f"ros2_gbp_slam.gbp.retired.{name}", value)
    return monkeypatch
