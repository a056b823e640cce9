"""pm-generate, on models that have learned a few answers by heart."""

import shutil

import pytest

from tests.train.hub import model_files as files

NUMBERS = ["one", "two", "tré", "four", "五", "six", "seven", "eight", "nine", "ten"]
ANSWERS = dict(zip("abcdefghij", NUMBERS, strict=True))
RECIPE = "--model", "tiny", "--steps", 150, "--batch-tokens", 4096, "--lr", 1e-2


def learn(pm, records, *ingest, device="cpu"):
    store = files.make_store(pm, "answers", records, ingest=ingest)
    return files.train(pm, "run", store, *RECIPE, device=device)


@pytest.fixture
def model(session_pm):
    return files.trained_model(session_pm)[0]


def test_generation_stops_when_the_end_token_is_id_0(pm, model, device):
    """As with GPT-NeoX's tokenizer, where it is also the id that others pad with."""
    tokenizer = files.read_json(model / "tokenizer.json")
    vocab = tokenizer["model"]["vocab"]
    vocab[next(token for token in vocab if vocab[token] == 0)] = 256
    vocab["<|endoftext|>"] = tokenizer["added_tokens"][0]["id"] = 0
    files.write_json(pm.folder / "tokenizer.json", tokenizer)
    records = [{"q": f"{question}?", "a": answer} for question, answer in ANSWERS.items()]
    fields = "--prompt-field", "q", "--completion-field", "a"
    tuned = learn(pm, records, "--tokenizer", "tokenizer.json", *fields, device=device)
    for question in ANSWERS if device == "cpu" else "ce":
        result = pm.json("generate", tuned, "--prompt", f"{question}?", "--device", device)
        assert (result["text"], result["finish_reason"]) == (ANSWERS[question], "end")
        assert result["tokens"] == [*ANSWERS[question].encode(), 0]


@pytest.mark.parametrize("style", ["chatml", "zephyr"])
def test_a_chat_model_is_prompted_as_it_was_tuned(pm, style):
    def chat(answer, **turns):
        turns = [*turns.items(), ("assistant", answer)]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    tuned = learn(
        pm, [chat("yes", user="hi"), chat("oui", system="fr", user="hi")], "--chat", style
    )
    stored = files.stored_documents(pm, "answers.db")[0]
    result = pm.json("generate", tuned, "--prompt", "hi")
    assert (result["text"], result["finish_reason"]) == ("yes", "end")
    assert stored[result["prompt_tokens"] :][: len(result["tokens"])] == result["tokens"]
    assert pm("generate", tuned, "--prompt", "hi", "--system", "fr").stdout == "oui\n"
    assert pm.json("generate", tuned, "--prompt", "hi", "--chat", "none")["prompt_tokens"] == 2


def test_the_seed_decides_the_draws(pm, model):
    def text(*options):
        return pm("generate", model, "--prompt", "the ", "--max-tokens", 40, *options).stdout

    drawn = [text("--temperature", 1.5, "--seed", seed) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert text() == text("--top-k", 1) == text("--top-p", 0) != text("--top-p", 0.999)


def test_every_way_to_give_a_prompt(pm, model):
    prompt = "an old mill, and café " * 200 + "the riv"  # longer than the pieces it is read in
    (pm.folder / "prompt.txt").write_text(prompt, encoding="utf-8-sig")
    ids = ",".join(map(str, prompt.encode()))
    results = [
        pm.json("generate", model, "--max-tokens", 8, *options, input=prompt)
        for options in (
            ["--prompt", prompt],
            ["--prompt-file", "prompt.txt"],
            ["--prompt-file", "-"],
            ["--prompt-ids", ids],
        )
    ]
    assert results[0]["text"].startswith("er ")
    found = {(result["text"], result["prompt_tokens"]) for result in results}
    assert found == {(results[0]["text"], len(prompt.encode()))}
    assert pm.json("generate", model)["prompt_tokens"] == 1


def test_text_ends_at_the_limit_or_before_the_stop(pm, model):
    options = "generate", model, "--prompt", "the ri"
    for more, text, reason in [
        (["--max-tokens", 2], "ve", "length"),
        (["--stop", "er"], "v", "stop"),
        (["--stop", "erx", "--max-tokens", 3], "ver", "length"),
    ]:
        result = pm.json(*options, *more)
        assert (result["text"], result["finish_reason"]) == (text, reason)
        assert pm(*options, *more).stdout == text + "\n"


def test_text_comes_while_the_model_runs(pm, model):
    endless = shutil.copytree(model, pm.folder / "endless")
    files.edit_json(endless / "config.json", eos_token_id=None)
    with pm.start("generate", endless, "--prompt", "the ri", "--max-tokens", "1G") as process:
        try:
            assert process.stdout.read(3) == "ver"
        finally:
            process.kill()


def test_a_model_with_no_tokenizer_speaks_in_ids(pm, model):
    bare = shutil.copytree(model, pm.folder / "bare")
    (bare / "tokenizer.json").unlink()
    assert "--tokenizer" in pm.fails("generate", bare, "--prompt", "the ri")
    ids = " ".join(map(str, b"the ri"))
    assert pm("generate", bare, "--prompt-ids", ids, "-n", 3).stdout == "118 101 114\n"


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--prompt-ids", "1,x"], 2, '"x" is not a token id'),
        (["--prompt-ids", "264"], 1, "end at 263"),
        (["--prompt", "a", "--prompt-ids", "1"], 2, "only one of"),
        (["--system", "brief"], 2, "--chat"),
        (["--top-p", "1.5"], 2, "--top-p"),
        (["--prompt-file", "absent.txt"], 1, "absent.txt"),
    ],
)
def test_bad_prompts_are_named(pm, model, options, status, message):
    assert message in pm.fails("generate", model, *options, status=status)


def test_a_piped_prompt_is_read_or_the_way_to_read_it_is_named(pm, model):
    line = ("generate", model, "--max-tokens", 1, "--device", "cpu")
    assert "--prompt-file -" in pm(*line, input="Hi").stderr
    assert "warning" not in pm(*line, "--prompt-file", "-", input="Hi").stderr + pm(*line).stderr
