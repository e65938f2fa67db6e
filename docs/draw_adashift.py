"""Draws adashift.png, the README's picture of the formula."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from mmadashift import AdaShiftB

SHIFTS = {"Δ = +2": (2, "#d55e00"), "Δ = 0, which is SiLU": (0, "k"), "Δ = -2": (-2, "#0072b2")}

layer, x = AdaShiftB(1), torch.linspace(-4, 3, 200)
figure = Figure(figsize=(8, 2.3), layout="constrained")
gate, output = figure.subplots(1, 2)
for label, (shift, colour) in SHIFTS.items():
    gate.plot(x, layer.opening(x + shift), color=colour)
    output.plot(x, layer.response(x, 1, shift), color=colour, label=label)
gate.plot(x, x > 0, ":", color="grey")
output.plot(x, x.relu(), ":", color="grey", label="ReLU")
output.legend(frameon=False)
for axes, title in ((gate, "The gate, σ(x + Δ)"), (output, "The output, x · σ(x + Δ)")):
    axes.set(title=title, xlabel="x")
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).with_name("adashift.png"), dpi=100)
