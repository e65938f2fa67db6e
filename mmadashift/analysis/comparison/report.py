"""Shows a comparison's results in the terminal, and writes them as CSV and as one HTML page."""

import textwrap
from pathlib import Path

from jinja2 import Template

from ...files import free_name, require_folder, write_text
from .plots import curves_svg, differences_svg
from .results import Results
from .summary import choose_metric, summarise
from .tables import as_csv, as_text, findings, printable, score_cells, setting_cells

_METHOD = (
    "Mean ± standard deviation of each run's last validation. Differences from the first row are "
    "paired by seed, with Student's t interval, uncorrected for the number of rows. "
    "A difference whose interval includes 0 is within noise."
)


def report(results: Results, wanted_metric: str | None, folder: Path) -> None:
    require_folder(folder)
    metric = choose_metric(results, wanted_metric)
    summaries = summarise(results, metric)
    scores, settings = score_cells(summaries, metric), setting_cells(summaries)
    method = _METHOD
    if "Paper" in scores[0]:
        setting = results["paper_setting"] or "its full recipe and data"
        method += f" The Paper column was not measured here: it is the paper's, for {setting}."
    print(as_text(settings), as_text(scores), textwrap.fill(method, 100), "", sep="\n")
    sentences = findings(summaries)
    for sentence in sentences:
        print(printable(sentence))

    template = Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    has_differences = any(each.difference is not None for each in summaries)
    page = template.render(
        name=results["name"],
        findings=sentences,
        scores=scores,
        settings=settings,
        method=method,
        input="×".join(map(str, results["rows"][0]["input"][1:])),
        differences=has_differences and differences_svg(summaries, metric),
        curves=curves_svg(summaries, metric),
    )
    files = [free_name(folder / name) for name in ("results.csv", "results.html")]
    for file, text in zip(files, (as_csv(summaries, metric), page), strict=True):
        write_text(file, text)
    print(f"Wrote {files[0]} and {files[1]}")
