"""The same as `mtsnet test`."""

import sys

from mtsnet_arch.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
