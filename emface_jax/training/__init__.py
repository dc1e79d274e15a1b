"""Matching, losses, the step and the loop."""
