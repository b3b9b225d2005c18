from tests.io.conftest import cells, quiet_writers, tiny  # noqa: F401
