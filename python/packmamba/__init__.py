"""PackMamba's layers and pack stores, for PyTorch."""
