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
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}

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
    "granite": ATTENTION
    | {
        "model_type": "granitemoehybrid",
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "num_local_experts": 0,
        "position_embedding_type": "nope",
        "shared_intermediate_size": 96,
        "mamba_n_heads": 2,
        "mamba_n_groups": 2,
        "mamba_d_state": 64,
        "mamba_chunk_size": 16,
        "rms_norm_eps": 1e-3,
        "embedding_multiplier": 3,
        "residual_multiplier": 0.4,
        "attention_multiplier": 0.2,
        "logits_scaling": 0.7,
        "tie_word_embeddings": True,
    },
    "nemotron": ATTENTION
    | {
        "model_type": "nemotron_h",
        "layers_block_type": ["linear_attention", "full_attention", "mlp"],
        "head_dim": 128,
        "initializer_range": 0.1,  # or the loss hardly depends on the weights
        "intermediate_size": 96,
        "mamba_num_heads": 4,
        "mamba_head_dim": 16,
        "ssm_state_size": 64,
        "n_groups": 2,
        "chunk_size": 16,
    },
}


def norm_by_group(mixer):
    """Without its fused kernels, transformers normalises over all groups at once."""
    from transformers.models.zamba2.modeling_zamba2 import Zamba2RMSNormGated

    whole, size = mixer.norm, mixer.intermediate_size
    mixer.norm = Zamba2RMSNormGated(size, size // mixer.n_groups, whole.variance_epsilon)
    mixer.norm.weight = whole.weight


def mended(model):
    for module in list(model.modules()):
        if type(module).__name__ in ("Mamba2Mixer", "GraniteMoeHybridMambaLayer"):
            norm_by_group(module)
        if type(module).__name__ == "NemotronHMamba2Mixer":  # it takes time_step_min for a floor
            module.time_step_limit = tuple(model.config.time_step_limit)
    model.get_input_embeddings().padding_idx = None  # whose row Granite gives no gradient
    return model


def new_model(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**COMMON | SHAPES[name])
    return mended(transformers.AutoModelForCausalLM.from_config(config))


def load(folder):
    return mended(transformers.AutoModelForCausalLM.from_pretrained(folder).float())
