"""Chooses the cases of a parametrised test that `make test` runs. `make test-all` runs them all."""

from collections import Counter, defaultdict
from itertools import combinations

import pytest

# For each marker: how many options it covers at once.
ORDERS = dict(each_value=1, pairwise=2)


def covering(cases, order):
    """Indices of a few cases that have, between them, each `order` values that any case has."""
    covers = [set(combinations(sorted(case.items()), order)) for case in cases]
    missing, chosen, used = set().union(*covers), set(), Counter()
    while missing:
        # Among equals, the case whose values have been used least.
        merits = [(len(each & missing), -sum(used[values] for values in each)) for each in covers]
        best = merits.index(max(merits))
        used.update(covers[best])
        chosen.add(best)
        missing -= covers[best]
    return chosen


def mark_the_rest_slow(items):
    tests = defaultdict(list)
    for item in items:
        # A case that may be skipped covers nothing.
        is_skipped = any(marker.args[0] for marker in item.iter_markers("skipif"))
        if not (is_skipped or any(map(item.get_closest_marker, ("gpu", "slow")))):
            for order in (n for marker, n in ORDERS.items() if item.get_closest_marker(marker)):
                tests[item.function, order].append(item)
    for (_, order), group in tests.items():
        cases = [{name: repr(v) for name, v in item.callspec.params.items()} for item in group]
        chosen = covering(cases, order)
        for index, item in enumerate(group):
            if index not in chosen:
                item.add_marker(pytest.mark.slow)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(values, *quick):
    assert set(quick) <= set(values)
    return [value if value in quick else slow(value) for value in values]
