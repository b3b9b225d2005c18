"""A result: its columns, its folder, and its fields in an AnnData."""
