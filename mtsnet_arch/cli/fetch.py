"""`mtsnet fetch`."""

from importlib.util import find_spec

from mtsnet_arch.hook import FETCHED_IF_MISSING


def fetch() -> None:
    """Fetch BasicSR now, unless it is installed, so that nodes with no network can train."""
    from mtsnet_arch import fetching

    for module in FETCHED_IF_MISSING:
        spec = find_spec(module)
        assert spec is not None  # the hook answers for these
        if spec.origin == str(fetching.package_file(module)):
            fetching.fetch(module)
        print(f"{module} is at {spec.origin}")
