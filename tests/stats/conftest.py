from tests.tools.conftest import expected  # noqa: F401
