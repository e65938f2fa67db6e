import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from scipy import stats

from mmadashift.analysis.comparison.summary import summarise

from ..tiny import run

METRIC = "accuracy/top1"


def results(scores, metric=METRIC):
    """`scores` has each row's final score for each seed, or None for a failed run."""

    def one_run(seed, score):
        if score is None:
            return dict(seed=seed, error="<b>No memory</b>")
        metrics = [[1, {metric: 99.0, "other": 0.0}], [2, {metric: score, "other": seed}]]
        return dict(seed=seed, images_per_second=9.0, losses=[[1, 2.0], [2, 1.0]], metrics=metrics)

    shared = dict(start="scratch", frozen_stages=-1, stock_stages=-1, norm="learns", paper=None)
    shared |= dict(parameters=10, flops=20, input=[3, 8, 8])
    rows = [
        dict(shared, name=name, runs=[one_run(*pair) for pair in enumerate(each)])
        for name, each in scores.items()
    ]
    return dict(format=1, name="test", paper_setting=None, rows=rows)


def report(content, *options):
    Path("results.json").write_text(json.dumps(content))
    return run("report", "results.json", *options)


def csv_rows():
    with Path("results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=2, max_size=6))
def test_the_verdict_is_that_of_a_paired_t_test(pairs):
    baseline, other = zip(*pairs, strict=True)
    summary = summarise(results(dict(a=baseline, b=other)), METRIC)[1]
    if len({b - a for a, b in pairs}) == 1:
        assert summary.interval == (other[0] - baseline[0],) * 2
        return
    expected = stats.ttest_rel(other, baseline)
    assert summary.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert (summary.verdict == "within noise") == (expected.pvalue >= 0.05)


def test_the_table_has_the_figures_and_says_what_is_noise(capsys):
    scores = dict(relu=[70, 72, 74], up=[71, 73.1, 74.9], same=[73, 71, 74], one=[None, 80, None])
    assert report(results(scores)) == 0
    out = capsys.readouterr().out
    # The differences are 1, 1.1 and 0.9, and t is 4.303.
    assert "72.00 ± 2.00" in out
    assert "+0.75 to +1.25" in out
    assert "Within noise of relu, so these runs establish no difference: same." in out
    assert "Failed: one, seed 2." in out
    verdicts = [row["verdict"] for row in csv_rows()]
    assert verdicts == ["baseline", "higher", "within noise", "one seed cannot tell"]
    assert csv_rows()[3]["difference"] == "8.0"


def test_a_metric_can_be_chosen_and_cocos_is_in_per_cent(capsys):
    content = results(dict(a=[0.367, 0.369]), "coco/bbox_mAP")
    assert report(content) == 0
    assert csv_rows()[0]["mean"] == "36.8"
    assert report(content, "--metric", "other") == 0
    assert csv_rows()[0]["mean"] == "0.5"
    assert report(content, "--metric", "othre") == 1
    assert "Did you mean 'other'?" in capsys.readouterr().err


def test_names_stay_text_and_the_page_needs_no_other_file(capsys):
    names = ["<script>alert(1)</script>", "=1+1", "--><img src=x> $\\frac$ \x1b[2J é"]
    assert report(results({name: [1, 2, None] for name in names})) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert [row["row"] for row in csv_rows()] == [names[0], "'=1+1", f"'{names[2]}"]

    tags, links, texts = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name.endswith(("src", "href")))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(Path("results.html").read_text("utf-8"))
    assert not {"script", "img", "b"} & set(tags)
    assert tags.count("svg") == 2
    assert all(link.startswith(("#", "data:")) for link in links)
    assert set(names) <= set(texts)


def test_runs_that_all_failed_still_give_a_report(capsys):
    assert report(results(dict(a=[None], b=[None]))) == 0
    assert "no result" in capsys.readouterr().out


def test_another_file_is_refused(capsys):
    assert report(dict(rows=[])) == 1
    assert "not a results.json" in capsys.readouterr().err
