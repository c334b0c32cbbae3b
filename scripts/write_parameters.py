"""Write config/slam.yaml and the table in docs/ros.md from the settings in the code."""

import json
import re
from dataclasses import fields
from pathlib import Path

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.formats.sequencer import QueueSettings
from ros2_gbp_slam.ros.settings import NodeSettings

ROOT = Path(__file__).parents[1]
SETTINGS = [each for kind in (Config, QueueSettings, NodeSettings) for each in fields(kind)]
TABLE_HEAD = "| Parameter | Default | Range | Meaning |\n|---|---|---|---|\n"


def limits(setting):
    low, high = setting.metadata["low"], setting.metadata["high"]
    style = "," if isinstance(setting.default, int) else "g"
    choices = ", ".join(f"`{choice}`" for choice in setting.metadata["choices"])
    return choices if low is None else f"{low:{style}} to {high:{style}}"


def files():
    """The text that each file should have."""
    yaml = "# The defaults, written by scripts/write_parameters.py. Change them in a copy.\n"
    yaml += "/**:\n  ros__parameters:\n"
    table = TABLE_HEAD
    for each in SETTINGS:
        meaning, default = each.metadata["description"], json.dumps(each.default)
        yaml += f"    # {meaning}\n    {each.name}: {default}\n"
        table += f"| `{each.name}` | `{default}` | {limits(each)} | {meaning} |\n"
    page = ROOT / "docs/ros.md"
    before, after = re.split(re.escape(TABLE_HEAD) + r"(?:\|.*\n)*", page.read_text("utf-8"))
    return {ROOT / "config/slam.yaml": yaml, page: before + table + after}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
