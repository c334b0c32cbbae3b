"""`python -m ros2_gbp_slam` is `gbp-slam`."""

import sys

from ros2_gbp_slam.cli.main import main

sys.exit(main())
