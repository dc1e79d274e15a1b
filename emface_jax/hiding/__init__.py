"""Anonymising: finding, following and covering faces, and the record of it."""
