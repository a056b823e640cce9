"""Published Mambas' logits lie near -60, where bf16 has steps of 0.25."""

import shutil

import pytest

from tests.train.hub import model_files as files
from tests.train.hub.test_transformers import load, logits_of, losses_of, next_tokens, torch

SHIFT, ALLOWED_NATS = -60, 0.002


def shift_logits(model, contrast):
    """Channel 0 becomes a huge constant that only the head reads, as a bias."""
    backbone, boost = model.backbone, 128
    embeddings = backbone.embeddings.weight
    root_width = embeddings.shape[1] ** 0.5
    model.config.tie_word_embeddings = False
    model.lm_head.weight = torch.nn.Parameter(contrast * embeddings)
    embeddings[:, 0] = 2 * boost * root_width * embeddings.std()
    for norm in (*(layer.norm for layer in backbone.layers), backbone.norm_f):
        norm.weight *= boost
        norm.weight[0] = 0
    for layer in backbone.layers:
        layer.mixer.out_proj.weight[0] = 0
    backbone.norm_f.weight[0] = 1
    model.lm_head.weight[:, 0] = SHIFT / root_width
    return model.bfloat16().float()  # as weights are published, and as a GPU multiplies them


# Rounding errors of far-apart logits mostly cancel in the mean. Close ones round to the same value.
@pytest.mark.parametrize("contrast", [1, 2**-7])
@torch.no_grad()
def test_shifted_logits_score_as_in_transformers(pm, session_pm, device, contrast, record_property):
    trained, _ = files.trained_model(session_pm)
    store = files.make_store(pm, "held-out", files.sentences(200, seed=3, most_words=8))
    documents = files.stored_documents(pm, store)
    model = shift_logits(load(trained), contrast)
    model.save_pretrained(pm.folder / "shifted")
    shutil.copy(trained / "tokenizer.json", pm.folder / "shifted")
    logits = logits_of(model, documents)
    wanted, rounded = (
        losses_of(rows, map(next_tokens, documents))[1].item()
        for rows in (logits, [row.bfloat16().float() for row in logits])
    )
    found = pm.json("eval", "shifted", store, "--device", device)["loss"]
    record_property("loss", wanted)
    record_property("error_nats", abs(found - wanted))
    record_property("bf16_error_nats", abs(rounded - wanted))
    assert torch.cat(logits).mean().item() == pytest.approx(SHIFT, abs=12)
    assert contrast == 1 or abs(rounded - wanted) > 5 * ALLOWED_NATS, "bf16 logits would pass too"
    assert found == pytest.approx(wanted, abs=ALLOWED_NATS)
