"""Where TC 0.1 kept its options."""

from ._options import MappingOptions as Options

__all__ = ["Options"]
