"""Small models of every family in transformers, with its known faults mended.

A new family is one or more rows of SHAPES, and perhaps a line of `mended`.
"""

import math

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
torch.set_num_threads(1)  # the models are too small for more

COMMON = {"vocab_size": 261, "hidden_size": 32, "layer_norm_epsilon": 1e-3, "eos_token_id": 256}
MAMBA2 = {"model_type": "mamba2", "num_hidden_layers": 2, "chunk_size": 16}

# None has the published proportions, which the models that we train have.
SHAPES = {
    "mamba": {
        "model_type": "mamba",
        "num_hidden_layers": 3,
        "expand": 4,
        "time_step_rank": 5,
        "tie_word_embeddings": False,
    },
    "falcon_mamba": {
        "model_type": "falcon_mamba",
        "num_hidden_layers": 2,
        "expand": 16,  # wrong, as in the published model
        "intermediate_size": 64,
        "time_step_rank": 5,
        "mixer_rms_eps": 1e-2,
    },
    "mamba2": MAMBA2
    | {"expand": 4, "num_heads": 4, "head_dim": 32, "state_size": 64, "n_groups": 2},
    "mamba2 with a least step": MAMBA2
    | {"num_heads": 2, "head_dim": 32, "n_groups": 1, "time_step_limit": (0.02, math.inf)},
}


def norm_by_group(mixer):
    """Without its fused kernels, transformers normalises over all groups at once."""
    from transformers.models.zamba2.modeling_zamba2 import Zamba2RMSNormGated

    whole, size = mixer.norm, mixer.intermediate_size
    mixer.norm = Zamba2RMSNormGated(size, size // mixer.n_groups, whole.variance_epsilon)
    mixer.norm.weight = whole.weight


def mended(model):
    for module in list(model.modules()):
        if type(module).__name__ == "Mamba2Mixer":
            norm_by_group(module)
    return model


def new_model(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**COMMON | SHAPES[name])
    return mended(transformers.AutoModelForCausalLM.from_config(config))


def load(folder):
    return mended(transformers.AutoModelForCausalLM.from_pretrained(folder).float())
