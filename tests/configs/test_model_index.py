import modelindex
import pytest
from mmengine.fileio import load

from mmadashift.activations.schemes import SCHEMES
from mmadashift.analysis.model_index import describe_config
from mmadashift.shipped import shipped_configs, shipped_root

from ..sampling import slow_except
from ..tiny import run

ROOT = shipped_root()
ENTRIES = {
    model["Name"]: model
    for metafile in load(ROOT / "model-index.yml")["Import"]
    for model in load(ROOT / metafile)["Models"]
}


@pytest.mark.parametrize(
    "name", slow_except(shipped_configs(), "retinanet_adashift_b_shapes", "compare_camvid_short")
)
def test_the_metafile_has_todays_counts(name):
    assert ENTRIES[name] == describe_config(shipped_configs()[name]), "Run `make model-index`."


def test_the_index_has_nothing_else_and_mims_reader_opens_it():
    models = modelindex.load(str(ROOT / "model-index.yml")).models
    assert sorted(model.name for model in models) == sorted(shipped_configs())
    # torchvision's count for ResNet-50, and the paper's FLOPs.
    counts = ENTRIES["imagenet_relu"]["Metadata"]
    assert (counts["Parameters"], round(counts["FLOPs"] / 1e9, 1)) == (25_557_032, 4.1)


def test_list_shows_every_config_and_scheme(capsys):
    assert run("list") == 0
    assert {*shipped_configs(), *SCHEMES} <= set(capsys.readouterr().out.split())
