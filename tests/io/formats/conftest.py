import pytest


@pytest.fixture
def named(tiny):
    """``tiny`` with a few real genes, by which a reader can tell genes from cells."""
    tiny.var_names = ["TOP2A", "MKI67", "RPL3", "ACTB", "SLC2A1", *tiny.var_names[5:]]
    return tiny
