import pytest

from ..sampling import slow
from ..tiny import run_python


@pytest.mark.parametrize(("version", "multimodal"), [slow("4.40.0", True), ("5.1.0", False)])
def test_multimodal_models_are_off_for_version_5_only(tmp_path, version, multimodal):
    record = tmp_path / f"transformers-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: transformers\nVersion: {version}\n")
    code = "import mmadashift, mmpretrain.utils.dependency as d; print(d.WITH_MULTIMODAL)"
    assert run_python("-c", code).stdout.strip() == str(multimodal)
