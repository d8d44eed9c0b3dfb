"""tombola.compile, with the build's tombolac. tests/packaging tries it with the compiler's wheel."""

import os
import pathlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tombola

COMPILER = pathlib.Path(tombola.__file__).parents[2] / "bin/tombolac"
DEFINITION = """local step = require "step"
op "shifted" {
  input("x", i32, { "n" }),
  output("out", i32, { "n" }),
  body = function(a)
    for i in elements(a.n) do
      a.out[i] = a.x[i + %d] + step
    end
  end,
}
"""
X = np.arange(3, dtype=np.int32)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its tombolac notes each real compile in the file `runs`."""
    folder = tmp_path / "a $folder: #1 é"
    (folder / "modules").mkdir(parents=True)
    (folder / "modules/step.lua").write_text("return 10")
    (folder / "mine.lua").write_text(DEFINITION % 0)
    noting = tmp_path / "tombolac"
    noting.write_text(f'#!/bin/sh\ncase "$*" in *--name*) echo >>"{tmp_path}/runs"; esac\nexec "{COMPILER}" "$@"\n')
    noting.chmod(0o755)
    monkeypatch.setenv("TOMBOLA_COMPILER", str(noting))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(folder)
    return tmp_path


def shifted(**options):
    return tombola.compile("mine.lua", include="modules", **options).shifted(X).tolist()


def runs(project):
    return len((project / "runs").read_text())


def test_it_compiles_again_only_after_a_change(project):
    assert shifted() == shifted() == [10, 11, 12]
    assert runs(project) == 1
    module = pathlib.Path("modules/step.lua")
    before = module.stat()
    module.write_text("return 20")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shifted() == [20, 21, 22]
    assert shifted(targets=["baseline", "checked"]) == [20, 21, 22]
    assert runs(project) == 3


@pytest.mark.parametrize("suffix", ["so", "json"])
def test_a_damaged_cache_is_rebuilt(project, suffix):
    shifted()
    (damaged,) = (project / "cache/tombola").glob(f"*.{suffix}")
    damaged.unlink()
    damaged.write_text("cut sho")
    assert shifted() == [10, 11, 12]
    assert runs(project) == 2


def test_many_may_compile_at_once(project):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: shifted(), range(3))) == [[10, 11, 12]] * 3
    assert len(list((project / "cache/tombola").iterdir())) == 2


def test_a_checked_operator_names_the_line_that_reads_too_far(project):
    pathlib.Path("mine.lua").write_text(DEFINITION % 1)
    with pytest.raises(tombola.Error, match="mine.lua:7") as caught:
        shifted(checked=True)
    assert caught.value.status == tombola.Status.CHECK_FAILED


def test_errors_name_their_cause(project, monkeypatch):
    with pytest.raises(tombola.Error, match="cannot read .*absent.lua"):
        tombola.compile("absent.lua")
    with pytest.raises(tombola.Error, match="mine.lua:1"):
        tombola.compile("mine.lua")
    with pytest.raises(tombola.Error, match="does not take 'v5'"):
        shifted(targets="v5")
    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "tombolac"))
    with pytest.raises(tombola.Error, match="cannot write to .*XDG_CACHE_HOME"):
        shifted()
    monkeypatch.setenv("TOMBOLA_COMPILER", "/absent")
    with pytest.raises(tombola.Error, match="TOMBOLA_COMPILER names no program"):
        shifted()
