"""The same as `mtsnet train`."""

import sys

from mtsnet_arch.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
