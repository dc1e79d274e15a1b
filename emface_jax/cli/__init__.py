"""The `emface` command: flags in, calls out."""
