import re

from .tiny import CONFIGS, ROOT


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_component_examples_do_what_the_page_says():
    names = {}
    for block in python_blocks("components.md"):
        exec(block, names)
    assert names["y"].shape == (1, 64, 7, 9)
    assert not names["backbone"].conv1.weight.requires_grad


def test_the_inheritance_example_is_the_shipped_config():
    (block,) = python_blocks("configs.md")
    assert (CONFIGS / "examples/camvid_adashift_b.py").read_text().endswith(block)
