"""The same as `mmadashift test`."""

import sys

from mmadashift.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
