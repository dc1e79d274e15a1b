"""`python -m emface_jax`, the same as `emface`."""

from emface_jax.cli.main import run

run()
