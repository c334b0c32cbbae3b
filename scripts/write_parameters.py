"""Write config/slam.yaml and docs/parameters.md from the settings in the code."""

import json
from dataclasses import fields
from pathlib import Path

from ros2_gbp_slam.ros.settings import SECTIONS

ROOT = Path(__file__).parents[1]
SETTINGS = [each for kind in SECTIONS.values() for each in fields(kind)]
YAML_HEAD = """\
# The defaults, written by scripts/write_parameters.py. Change them in a copy.
/**:
  ros__parameters:
"""
PAGE_HEAD = """\
# The node's parameters

Those of the first table take effect at once. The others can be set at start-up, or in the lifecycle
state `unconfigured`. A wrong value is refused with its name and range, and at start-up it ends the
node. `python scripts/write_parameters.py` writes this page and `config/slam.yaml` from the code.
"""
TABLE_HEAD = "| Parameter | Default | Range | Meaning |\n|---|---|---|---|\n"


def limits(setting):
    low, high = setting.metadata["low"], setting.metadata["high"]
    if low is None:
        return ", ".join(f"`{choice}`" for choice in setting.metadata["choices"])
    style = "," if isinstance(setting.default, int) else "g"
    return f"{low:{style}} to {high:{style}}"


def yaml_value(value):
    """YAML 1.1 takes 1e-05 for a word."""
    text = json.dumps(value)
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text


def files():
    """The text that each file should have."""
    yaml, page = YAML_HEAD, PAGE_HEAD
    for title, kind in SECTIONS.items():
        yaml += f"\n    ## {title}\n"
        page += f"\n## {title}\n\n{TABLE_HEAD}"
        for each in fields(kind):
            meaning, default = each.metadata["description"], yaml_value(each.default)
            yaml += f"    # {meaning}\n    {each.name}: {default}\n"
            page += f"| `{each.name}` | `{default}` | {limits(each)} | {meaning} |\n"
    return {ROOT / "config/slam.yaml": yaml, ROOT / "docs/parameters.md": page}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
