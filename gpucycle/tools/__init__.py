"""Analyses that take a result or an atlas."""
