# Sourced by the other scripts, with $root set: builds the virtual environment $venv.

fail() {
  echo "error: $*" >&2
  exit 1
}

ros_is_sourced() {
  [ -n "${ROS_DISTRO:-}" ] && python3 -c 'import rclpy' 2>/dev/null
}

# A Python for which rclpy has wheels. The newest of them is in .python-version.
python_for_wheels() (
  cd "$root"
  newest=$(cat .python-version)
  fits="import sys; assert 10 <= sys.version_info[1] <= ${newest#3.}; print(sys.executable)"
  "python$newest" -c "$fits" 2>/dev/null || python3 -c "$fits" 2>/dev/null ||
    uv run --quiet --no-project --python "$newest" python -c "$fits" 2>/dev/null ||
    fail "rclpy has wheels for Python 3.10 to $newest, and this is $(python3 -V):" \
      "install python$newest, or uv, which fetches it"
)

create_environment() {
  if uv --version >/dev/null 2>&1; then
    uv venv --quiet --no-project --clear --seed --python "$python" "$@" "$venv"
  else
    "$python" -c 'import ensurepip' 2>/dev/null ||
      fail "Python's venv module is missing (Debian, Ubuntu: apt install python3-venv)"
    "$python" -m venv --clear "$@" "$venv"
  fi
}

install_packages() {
  if uv --version >/dev/null 2>&1; then
    uv pip install --quiet --compile-bytecode --python "$venv/bin/python" "$@"
  else
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
  fi
}

# prepare [EXTRAS]: install the project with those extras of setup.py, unless that is done already.
prepare() {
  command -v python3 >/dev/null || fail "python3 is missing (Debian, Ubuntu: apt install python3)"
  extras=${1:-}
  if ros_is_sourced; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
      fail "python3 must be 3.10 or newer, not $(python3 -V)"
    python=$(command -v python3)
    venv=$root/.venv-$ROS_DISTRO
    options=--system-site-packages
    # ROS's compiled modules need the major version of NumPy that they were built with.
    numpy=$(python3 -c 'import numpy; print(f"numpy=={numpy.__version__[0]}.*")')
  else
    [ "$(uname -sm)" = "Linux x86_64" ] ||
      fail "rclpy has wheels for Linux x86-64 only: source a ROS 2 install first"
    python=$(python_for_wheels)
    venv=$root/.venv
    options=
    numpy=numpy
    extras=ros-wheels${extras:+,$extras}
    case $extras in *test*) extras=$extras,message-build ;; esac
  fi

  # The marks are written last, so an interrupted run starts again.
  built=$venv/built-$({ echo "$root"; "$python" -VV; cat "$root/setup.py"; } | cksum | cut -d' ' -f1)
  [ -e "$built" ] || { create_environment $options && touch "$built"; }
  [ -e "$built-$extras" ] && return
  echo "Installing into $venv ..." >&2
  install_packages --editable "$root${extras:+[$extras]}" "$numpy"
  # The ROS wheels ship stray egg-info folders, which uv would uninstall along with the code.
  rm -rf "$venv"/lib/python3*/site-packages/*-py3.*.egg-info
  touch "$built-$extras"
}
