import pytest

from . import cards


@pytest.fixture
def card(monkeypatch):
    return cards.install(monkeypatch)
