"""The options of a run, and its steps in their order."""
