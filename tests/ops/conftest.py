import os

import pytest

from mmadashift.ops.fused import dispatch

# test_triton.py runs test_fused.py again like this.
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if IS_INTERPRETED:
    dispatch.BACKENDS["cpu"] = dispatch.BACKENDS["cuda"]


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu" and not IS_INTERPRETED:
        pytest.importorskip("numba")
    return request.param
