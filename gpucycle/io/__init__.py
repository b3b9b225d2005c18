"""From bytes to blocks: every layout becomes ranges of sparse rows, and annotations become Arrow columns."""
