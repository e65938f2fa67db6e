from itertools import combinations, product

from .sampling import covering


def test_a_few_cases_have_every_pair():
    cases = [dict(zip("abcd", values, strict=True)) for values in product(range(3), repeat=4)]
    chosen = [cases[index] for index in covering(cases, 2)]
    assert len(chosen) < len(cases) / 5
    for first, second in combinations("abcd", 2):
        assert len({(case[first], case[second]) for case in chosen}) == 9
