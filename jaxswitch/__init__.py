"""Regime-switching regression on JAX. The public names are listed in `__init__.pyi`, and load on first use."""

import lazy_loader

from jaxswitch.core.runtime import sources as _sources  # now, before an upgrade can change them

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
