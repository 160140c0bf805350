"""Clawgate: a gateway between agent clients and a model provider.

The names in `__all__` are public. Every subpackage is internal and may change in any release.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
