import inspect
import re
from pathlib import Path

import pytest
import torch
from mmengine.analysis import FlopAnalyzer
from mmengine.config import Config
from mmengine.registry import MODELS

import mmadashift
from mmadashift.activations.schemes import SCHEMES
from mmadashift.analysis.comparison.results import read_results
from mmadashift.analysis.comparison.summary import choose_metric, summarise
from mmadashift.analysis.comparison.tables import score_cells
from mmadashift.config.comparison_lists import select_row
from mmadashift.registration import COMPONENTS
from mmadashift.shipped import shipped_configs

from .tiny import ROOT, experiment


def read_page(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", read_page(page), re.DOTALL)


def run_blocks(page):
    names = {"__name__": __name__}
    for block in python_blocks(page):
        exec(block, names)
    return names


def test_activation_examples_do_what_the_page_says():
    names = run_blocks("activations.md")
    assert names["y"].shape == (1, 64, 7, 9)
    layer, x = names["custom"].act1, torch.randn(1, 64, 6, 3)
    means = x.unflatten(2, (3, 2)).mean(3).repeat_interleave(2, dim=2)
    shift = 0.01 * (means - x.mean((2, 3), keepdim=True))
    torch.testing.assert_close(layer(x), x * (x + shift + 3).clamp(0, 6) / 6)
    names["custom"](torch.randn(2, 3, 64, 64))[-1].sum().backward()
    assert layer.shift.gain.grad.any()

    leaky, relu = names["leaky"], mmadashift.AdaShiftResNet(18, "relu")
    leaky.load_state_dict(relu.state_dict(), strict=False)
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(leaky(images), relu(images))
    leaky.act1.leak.data.uniform_()
    torch.testing.assert_close(leaky.act1(x), torch.prelu(x, leaky.act1.leak))


def test_backbone_examples_do_what_the_page_says():
    names = run_blocks("backbones.md")
    assert not names["backbone"].conv1.weight.requires_grad
    assert names["convnext"](torch.randn(1, 3, 32, 64))[0].shape == (1, 96, 8, 16)


def test_the_example_list_selects_its_rows():
    (block,) = python_blocks("experiments.md")
    Path("mine.py").write_text(block)
    cfg = Config.fromfile("mine.py")
    row = select_row(cfg, "deeper")
    assert (row["activation"], cfg.model.backbone.depth) == ("adashift-ma", 110)


def test_the_pages_name_every_list_and_scheme():
    named = set(re.findall(r"`((?:compare|imagenet)_\w+)`", read_page("experiments.md")))
    named |= set(re.findall(r"compare (compare_\w+)", read_page("results.md")))
    assert (
        {name for name in shipped_configs() if "compare" in name} <= named <= {*shipped_configs()}
    )
    pages = (read_page("backbones.md") + read_page("activations.md")).lower()
    assert [scheme for scheme in SCHEMES if f"`{scheme}`" not in pages] == []


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], file


@pytest.mark.parametrize("name", ["cifar100", "camvid", "coco_person"])
def test_the_published_tables_are_those_of_the_result_files(name):
    results = read_results(ROOT / f"docs/results/{name}.json")
    metric = choose_metric(results, None)
    for cells in score_cells(summarise(results, metric), metric):
        row, _, *figures = cells.values()
        assert " | ".join([f"`{row}`", *figures]) in read_page("results.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "row", "size", "parameters", "flops", "unit"),
    re.findall(
        r"`(\w+)` \| `(\S+)` \| (224|32)×\d+ \| ([\d,]+) \| ([\d.]+)([MG])",
        read_page("experiments.md"),
    ),
)
def test_the_classifiers_counts(name, row, size, parameters, flops, unit):
    model = MODELS.build(experiment(name, row).model).eval()
    assert f"{sum(parameter.numel() for parameter in model.parameters()):,}" == parameters
    counted = FlopAnalyzer(model, torch.zeros(1, 3, int(size), int(size))).total()
    assert counted == pytest.approx(float(flops) * dict(M=1e6, G=1e9)[unit], rel=5e-4)


def test_the_reference_has_every_public_function_and_member():
    page = read_page("api.md")
    names = [name for name in mmadashift.__all__ if name not in COMPONENTS]
    for kind in (mmadashift.Model, mmadashift.Result):
        names += [name for name in (*vars(kind), *kind.__annotations__) if name[0] != "_"]
    for function in (mmadashift.load, mmadashift.swap_activations):
        names += inspect.signature(function).parameters
    assert [name for name in names if not re.search(rf"[`(]{name}\b", page)] == []


def test_the_common_errors_quote_real_messages():
    package = Path(mmadashift.__file__).parent
    files = [*package.rglob("*.py"), *package.with_name("mmadashift_startup").glob("*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    quoted = re.findall(r"^\| `(.*?)`", read_page("errors.md"), re.MULTILINE)
    assert len(quoted) > 10
    # The first is the system's own.
    assert [text for text in quoted[1:] if text not in source] == []
