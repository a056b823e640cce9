"""PackMamba's layers and pack stores, for PyTorch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._dataset import PackDataset

__all__ = ["PackDataset"]


def __getattr__(name: str) -> object:
    """Imports PyTorch only once it is needed."""
    if name != "PackDataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._dataset import PackDataset

    return PackDataset
