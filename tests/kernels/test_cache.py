"""The cache of compiled code, mostly on a tiny package that has the real cache and a few kernels of its own."""

import os
import pkgutil
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher

import duckdb_lm
from duckdb_lm.kernels.cache import KERNEL_MODULES

FILES = {
    "__init__.py": "",
    "constants.py": "OFFSET = 100\nLIMITS = (1000, 0)\nUNUSED = 1\n",
    "plain.py": "NOTE = 'no kernel is here'\n",
    "other.py": "from .kernels.simd import kernel\n@kernel\ndef other():\n    return 1\n",
    "callee.py": "from .kernels.simd import inlined\nSCALE = 2\n@inlined\ndef scaled(x):\n    return SCALE * x\n",
    "caller.py": """
from . import constants
from .callee import scaled
from .constants import OFFSET
from .kernels.cache import cached_cfunc
from .kernels.simd import kernel

@kernel
def compute(x):
    return scaled(x) + OFFSET + constants.LIMITS[0]

@cached_cfunc("int64(int64)")
def callback(x):
    return scaled(x)
""",
}
CALL = """
from tiny.caller import callback, compute
print(compute(3), callback.ctypes(3), 2 - len(compute.stats.cache_hits) - callback.cache_hits)
"""


@pytest.fixture
def tiny(tmp_path):
    package = tmp_path / "tiny"
    (package / "kernels").mkdir(parents=True)
    for name in ("__init__.py", "cache.py", "simd.py"):
        shutil.copy(Path(duckdb_lm.__file__).parent / "kernels" / name, package / "kernels")
    for name, source in FILES.items():
        (package / name).write_text(source)
    return package


def python(package, code, **options):
    home = str(package.parent / "home")
    env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": "", "PYTHONPATH": str(package.parent)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-B", "-c", code], cwd=package.parent, env=env, text=True, **options)


def call(package, before=""):
    """The kernel's result, the callback's, and how many of the two were compiled."""
    done = python(package, before + CALL)
    assert (done.returncode, done.stderr) == (0, "")
    return tuple(map(int, done.stdout.split()))


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_code_is_compiled_again_just_when_it_may_have_changed(tiny):
    assert call(tiny) == (1106, 6, 2)
    edit(tiny / "plain.py", "here", "there")
    edit(tiny / "constants.py", "UNUSED = 1", "UNUSED = 2")
    assert call(tiny) == (1106, 6, 0)
    edit(tiny / "callee.py", "SCALE = 2", "SCALE = 5")
    assert call(tiny) == (1115, 15, 2)
    edit(tiny / "constants.py", "OFFSET = 100", "OFFSET = 200")
    assert call(tiny) == (1215, 15, 1)
    edit(tiny / "constants.py", "(1000", "(3000")
    assert call(tiny) == (3215, 15, 1)
    edit(tiny / "other.py", "return 1", "return 2")
    assert call(tiny) == (3215, 15, 2)


def test_a_process_that_outlives_an_upgrade_leaves_no_stale_code(tiny):
    upgrade = "import pathlib, tiny.callee as m; p = pathlib.Path(m.__file__); p.write_text(p.read_text().replace('SCALE * x', 'SCALE + x'))"
    assert call(tiny, upgrade) == (1106, 6, 2)
    assert call(tiny) == (1105, 5, 2)


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_damaged_files_are_replaced(tiny, ending):
    call(tiny)
    cut, overwritten = tiny.rglob(f"*.{ending}")
    os.truncate(cut, 20)
    content = overwritten.read_bytes()
    middle = len(content) // 2
    overwritten.write_bytes(content[:middle] + b"\xff" * 16 + content[middle + 16 :])
    assert call(tiny) == (1106, 6, 2)
    assert call(tiny) == (1106, 6, 0)


def test_folders_that_cannot_be_written(tiny):
    """A file stands in each folder's place, which stops root too."""
    (tiny / "__pycache__").touch()
    assert [call(tiny), call(tiny)] == [(1106, 6, 2), (1106, 6, 0)]
    shutil.rmtree(tiny.parent / "home")
    (tiny.parent / "home").touch()
    assert call(tiny) == (1106, 6, 2)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_is_told_once_and_only_of_compiling(tiny):
    for expected in (1, 0):
        screen, terminal = os.openpty()
        assert python(tiny, CALL, stderr=terminal).returncode == 0
        os.write(terminal, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(screen, 4096)
        os.close(screen)
        os.close(terminal)
        assert shown.count(b"is compiling") == expected


def test_every_module_that_has_kernels_is_in_the_fingerprint():
    names = [each.name for each in pkgutil.walk_packages(duckdb_lm.__path__, "duckdb_lm.")]
    values = [value for name in names if ".integrations." not in name for value in vars(import_module(name)).values()]
    modules = {value.__wrapped__.__module__ for value in values if isinstance(value, Dispatcher | CFunc)}
    assert "duckdb_lm.storage.envelope" in modules
    assert modules <= set(KERNEL_MODULES)


COMPILE = """
import gc
from duckdb_lm.cli import main
from duckdb_lm.kernels.cache import _Cache
from numba.core.dispatcher import Dispatcher

assert main(["--compile"]) == 0
kernels = [each for each in gc.get_objects() if type(each) in Dispatcher.__subclasses__() and isinstance(each._cache, _Cache)]
assert len(kernels) > 30
print([each.__name__ for each in kernels if not each.signatures])
"""
WORK = """
import sys
from numba.core import event
import duckdb_lm
from duckdb_lm.cli import main

with event.install_recorder("numba:compile") as compiled:
    for script in sys.argv[1:]:
        assert main([script]) == 0
    rows = "SELECT i::FLOAT AS x, sqrt(i) AS y, i % 2 = 0 AS f, (i % 11)::VARCHAR AS g FROM range(300000) AS r(i)"
    fit = duckdb_lm.lm("y ~ scale(x) * f | g", rows, weights="x", cluster="g")
    print(fit, fit.predict().limit(1), fit.residuals().limit(1))
sys.exit(", ".join({each.data["dispatcher"].__name__ for _, each in compiled.buffer}) or 0)
"""


def test_nothing_compiles_after_the_compile_command(tmp_path):
    """It uses the installation's own cache, and so is slow only when that is empty."""
    options = {"cwd": tmp_path, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run([sys.executable, "-c", COMPILE], **options)
    assert (done.stdout, done.stderr) == ("[]\n", "")
    scripts = sorted((Path(__file__).parents[2] / "examples").glob("*.sql"))
    done = subprocess.run([sys.executable, "-c", WORK, *scripts], **options)
    assert (done.returncode, done.stderr) == (0, "")
