"""Checkpoints, weights files and downloads."""
