"""The command that describes the machine."""

import jaxswitch as js


def devices() -> None:
    """Say which devices run which jobs."""
    print(js.devices())
