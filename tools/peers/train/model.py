"""mamba_ssm's models, as published."""

from collections.abc import Sequence

import torch
from mamba_ssm import MambaLMHeadModel
from mamba_ssm.models.config_mamba import MambaConfig

GPU = "cuda"


def new_model(arch: str, layers: int, width: int, vocab_size: int) -> MambaLMHeadModel:
    config = MambaConfig(d_model=width, n_layer=layers, vocab_size=vocab_size)
    if arch == "mamba2":
        config.ssm_cfg, config.pad_vocab_size_multiple = {"layer": "Mamba2"}, 16
    return MambaLMHeadModel(config, device=GPU, dtype=torch.float32)


def sequence_indices(starts: Sequence[int], rows: int, length: int) -> torch.Tensor:
    """`seq_idx`: each token's document, counted from 0 in each row."""
    begins = torch.zeros(rows, length, dtype=torch.int32)
    begins.view(-1)[list(starts)] = 1
    begins[:, 0] = 0
    return begins.cumsum(1, dtype=torch.int32).to(GPU)
