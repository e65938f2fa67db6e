"""The same as `mmadashift train`."""

import sys

from mmadashift.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
