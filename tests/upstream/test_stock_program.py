"""What the libraries are like without us: left alone, and still in need of each adjustment."""

import json
import os
import pkgutil
from pathlib import Path

import pytest

from mmadashift import upstream

from ..tiny import run_python

# The prefix comes first, since a later look takes pkg_resources away.
ADJUSTMENTS = ["prefix", *(module.name for module in pkgutil.iter_modules(upstream.__path__))]
ADJUSTMENTS.append("mmcv_ops")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock_program")
    (folder / "transformers-5.1.0.dist-info").mkdir()
    (folder / "transformers-5.1.0.dist-info/METADATA").write_text(
        "Name: transformers\nVersion: 5.1.0\n"
    )
    program, environment = (
        Path(__file__).with_name("stock_program.py"),
        dict(os.environ, PYTHONPATH="."),
    )
    result = run_python(program, *ADJUSTMENTS, cwd=folder, env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "found.json").read_text())


def test_it_gets_the_missing_operators_and_nothing_else(found):
    assert found["kept"] == [1]
    assert "mmadashift" not in found["modules"]
    assert "AdaShiftB" not in found["types"]
    assert "hf://" not in found["schemes"]


@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_upstream_is_as_the_adjustment_assumes(found, name):
    assert found["faults"][name], "Upstream has changed. Revise the adjustment, or drop it."
