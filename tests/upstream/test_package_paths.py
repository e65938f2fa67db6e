import sys
from pathlib import Path

import pytest
from mmengine.config import Config


@pytest.mark.parametrize("package", ["mmdet", "mmseg", "mmpretrain"])
def test_bases_resolve_without_pkg_resources(monkeypatch, package):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    Path("mine.py").write_text(f"_base_ = '{package}::_base_/default_runtime.py'")
    assert Config.fromfile("mine.py").default_scope == package
