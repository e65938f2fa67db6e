import pytest
from mmengine.registry import DefaultScope

import mmadashift

from .tiny import BACKBONE, run_python


@pytest.mark.parametrize("scope", ["mmdet", "mmseg", "mmpretrain"])
def test_types_resolve_without_a_prefix(scope):
    models = __import__(f"{scope}.registry").registry.MODELS
    with DefaultScope.overwrite_default_scope(scope):
        assert models.get("AdaShiftB") is mmadashift.AdaShiftB
        backbone = models.build(dict(type="AdaShiftResNet", **BACKBONE))
    assert isinstance(backbone, mmadashift.AdaShiftResNet)
    assert isinstance(backbone.act1, mmadashift.AdaShiftB)


@pytest.mark.parametrize("imports", ["mmadashift, mmengine.runner", "mmengine.runner, mmadashift"])
def test_either_import_order_registers_and_loads_no_task_library(imports):
    code = f"""
import sys, {imports}
from mmadashift import AdaShiftB
assert mmengine.MODELS.get("AdaShiftB") is AdaShiftB
assert "hf://" in mmengine.runner.CheckpointLoader._schemes
assert not sys.modules.keys() & {{"mmdet", "mmseg", "mmpretrain"}}
import mmcv.ops
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr
