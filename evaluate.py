"""The same as `emface evaluate`."""

import sys

from emface_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
