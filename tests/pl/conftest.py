from tests.report.conftest import adata, atlas, awkward, result  # noqa: F401
