"""The built-in systems, their registry and their serialization. One object serves training and inference."""

from sumpick.selection.system import NamedProposer, System

__all__ = ["NamedProposer", "System"]
