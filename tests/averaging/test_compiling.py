import os
import shutil
import subprocess
import sys
from pathlib import Path

import bayesreg

OUTER = """
from bayesreg._averaging import middle
from bayesreg._averaging.compiling import cached

@cached()
def value():
    return middle.TWICE
"""
RUN = "from bayesreg._averaging.outer import value; print(value(), len(value.stats.cache_hits))"


def test_the_cache_follows_every_source_that_it_uses_and_survives_damage(tmp_path):
    package = tmp_path / "bayesreg"
    shutil.copytree(Path(bayesreg.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "_averaging" / "outer.py").write_text(OUTER)
    middle = "from bayesreg._core.inner import ONCE\nTWICE = 2 * ONCE"
    (package / "_averaging" / "middle.py").write_text(middle)

    def run(once):
        (package / "_core" / "inner.py").write_text(f"ONCE = {once}")
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", RUN], cwd=tmp_path, env=env).split()

    assert [run(1), run(1), run(20)] == [[b"2", b"0"], [b"2", b"1"], [b"40", b"0"]]
    for suffix in "nbc", "nbi":
        for path in package.rglob(f"outer.*.{suffix}"):
            path.write_bytes(path.read_bytes()[:-20])
        assert run(20) == [b"40", b"0"]
