import re
import sys
import time
from pathlib import Path

import pytest

from mmadashift.analysis.gpu_report.parts import Part, benchmarks, checks
from mmadashift.analysis.gpu_report.reporting import as_markdown, run_parts
from mmadashift.cli import COMMANDS, main
from mmadashift.config.reading import find_config

from ..tiny import run_python


def test_a_part_that_fails_or_hangs_does_not_stop_the_others():
    codes = dict(
        fails="import os; exit('no card in ' + os.path.abspath('x'))",
        falls_back="print('Kernels: plain PyTorch, since the cuda kernels failed')",
        works="print('fine')",
        hangs="import time; time.sleep(600)",
        late="print('never')",
    )
    parts = [Part(title, [sys.executable, "-c", code]) for title, code in codes.items()]
    outcomes = run_parts(parts[:3], Path.cwd(), 1, time.monotonic() + 600)
    outcomes += run_parts(parts[3:], Path.cwd(), 1, time.monotonic() + 0.5)
    verdicts = [each.verdict.split(":")[0] for each in outcomes]
    assert verdicts[:3] + verdicts[4:] == ["FAILED", "FAILED", "passed", "NOT RUN"]
    assert verdicts[3] != "passed"
    page = as_markdown("A card", outcomes, 3)
    assert all(part in page for part in ("# Report of A card", "1 of 5 parts", "    no card in x"))


@pytest.mark.parametrize("part", checks(True) + benchmarks(True), ids=lambda part: part.title)
def test_the_commands_for_a_card_are_well_formed(part, monkeypatch):
    if "mmadashift" not in part.command:
        assert part.command[3] in vars(__import__(part.command[2], fromlist=["kernels"]))
        return
    arguments, seen = part.command[part.command.index("mmadashift") + 1 :], []
    assert arguments[0] in COMMANDS
    monkeypatch.setattr(f"mmadashift.cli.{arguments[0]}.run", seen.append)
    assert main(arguments) == 0
    assert find_config(seen[0].config).is_file()


@pytest.mark.slow
def test_the_whole_report_on_the_cpu():
    result = run_python(
        "-m", "mmadashift.analysis.gpu_report", "--cpu", "--out-dir", ".", "--seconds", 850
    )
    assert result.returncode == 0, result.stdout + Path("the-cpu.md").read_text("utf-8")
    page = Path("the-cpu.md").read_text("utf-8")
    assert "16 of 16 parts passed" in page
    assert re.search(r"\| The demo( \| [\d.]+){4} times fp32", page)
