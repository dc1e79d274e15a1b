"""The same as `emface train`."""

import sys

from emface_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
