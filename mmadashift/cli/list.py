"""`mmadashift list`."""

import argparse
import textwrap

from mmengine.fileio import load
from prettytable import PrettyTable

from ..activations.schemes import SCHEMES
from ..shipped import shipped_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> None:
    root = shipped_root()
    configs = PrettyTable(["Config", "Data", "Input", "Parameters", "FLOPs"], align="l")
    lists = PrettyTable(
        ["Comparison list", "Rows"], align="l", max_width=60, break_on_hyphens=False
    )
    for metafile in load(root / "model-index.yml")["Import"]:
        for model in load(root / metafile)["Models"]:
            name, facts = model["Name"], model["Metadata"]
            if "Rows" in facts:
                lists.add_row([name, " ".join(facts["Rows"])])
            else:
                cost = [f"{facts['Parameters'] / 1e6:.2f}M", f"{facts['FLOPs'] / 1e9:.2f}G"]
                configs.add_row([name, facts["Training Data"], facts["Input"], *cost])
    print(f"{configs}\n{lists}\nThey are in {root / 'configs'}\n\nSchemes, for --activation:")
    print(textwrap.fill(" ".join(SCHEMES), 100, break_on_hyphens=False))
