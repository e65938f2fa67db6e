import pytest
from mmengine.registry import DefaultScope

import mmadashift
from mmadashift.registration import COMPONENTS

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


def test_a_users_type_of_the_same_name_wins_in_either_order():
    code = """
from mmengine import MODELS
class Mish: pass
class PWLU: pass
MODELS.register_module(module=Mish)
import mmadashift
from mmadashift.registration import COMPONENTS
MODELS.register_module()(PWLU)
assert (MODELS.get("Mish"), MODELS.get("PWLU"), MODELS.get("SMU")) == (Mish, PWLU, mmadashift.SMU)
MODELS.register_module(module=PWLU)
"""
    # Two of the user's own still collide.
    stderr = run_python("-c", code).stderr
    assert "line 10" in stderr
    assert "PWLU is already registered" in stderr


def test_every_listed_type_is_what_each_library_finds():
    for name, (registry, _) in COMPONENTS.items():
        for scope in ("mmdet", "mmseg", "mmpretrain"):
            found = getattr(__import__(f"{scope}.registry").registry, registry).get(name)
            assert found is getattr(mmadashift, name)
