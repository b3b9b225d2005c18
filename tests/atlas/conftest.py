from tests.io.conftest import cells, tiny  # noqa: F401
