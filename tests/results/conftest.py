from tests.small import assert_same, cells, child, expected  # noqa: F401
