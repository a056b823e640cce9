"""Times LoRA here and in PEFT with mamba_ssm's kernels, at a published model's shape.

Both sides get the same rank, targets and tokens a step: once with the whole GPU, and once under a
memory limit. After tools/peers/train/build.sh: python3 -m tools.peers.train.lora -o lora.json
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.peers.train.batching import DENSE_LENGTH
from tools.peers.train.compare import ROOT, add_peer_options, peer_environment
from tools.peers.train.ratios import Result

GIB = 1 << 30


def falcon_mamba(layers: int = 64, width: int = 4096, vocab_size: int = 65024) -> Result:
    return {
        "model_type": "falcon_mamba",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "time_step_rank": width // 16,
        "vocab_size": vocab_size,
        "tie_word_embeddings": False,
    }


def granite(layers: int = 40, width: int = 1536, vocab_size: int = 100352) -> Result:
    """Granite 4.0-H 1B."""
    return {
        "model_type": "granitemoehybrid",
        "num_hidden_layers": layers,
        "layer_types": ["attention" if index % 10 == 5 else "mamba" for index in range(layers)],
        "hidden_size": width,
        "num_attention_heads": width // 128,
        "num_key_value_heads": width // 384,
        "attention_multiplier": 1 / 128,
        "embedding_multiplier": 12,
        "residual_multiplier": 0.22,
        "logits_scaling": 6,
        "position_embedding_type": "nope",
        "mamba_n_heads": width // 32,
        "mamba_d_state": 128,
        "shared_intermediate_size": width * 8 // 3,
        "num_local_experts": 0,
        "vocab_size": vocab_size,
        "tie_word_embeddings": True,
    }


# With each shape, the matrices that PEFT adapts on the fused path.
MODELS = {
    "falcon_mamba": (falcon_mamba, "in_proj"),
    "granite": (granite, "in_proj,q_proj,k_proj,v_proj,o_proj,input_linear,output_linear"),
}


def bench(options: argparse.Namespace, job: Result, *workload: object) -> Result:
    line = [options.commands / "pm-bench", "--json", "--device", job["device"]]
    line += ["--config", job["config"], *workload]
    if job["rank"]:
        line += ["--lora", job["rank"], "--lora-targets", job["targets"]]
    done = subprocess.run(list(map(str, line)), stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout)["results"][0] if done.stdout else {"error": "no result"}


def time_ours(options: argparse.Namespace, job: Result) -> Iterator[Result]:
    steps = ["--batch-tokens", job["step_rows"] * job["length"], "--steps", job["steps"]]
    for limit in job["limits"]:
        limited = ["--memory-limit", limit] if limit else []
        yield {"limit_bytes": limit} | bench(options, job, "--mix", options.mix, *steps, *limited)
    if job["document_tokens"]:
        document = ["--document-tokens", job["document_tokens"], "--steps", 1, "--no-breakdown"]
        yield {"limit_bytes": 0, "one_document": True} | bench(options, job, *document)


def time_peer(options: argparse.Namespace, job: Result) -> Iterator[Result]:
    line = [sys.executable, "-m", "tools.peers.train.lora_measure"]
    environment = peer_environment(options.site)
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as peer:
        assert peer.stdin and peer.stdout
        with peer.stdin:
            json.dump(job, peer.stdin)
        yield from map(json.loads, peer.stdout)
    if peer.returncode != 0:
        yield {"limit_bytes": None, "error": f"the peer ended with status {peer.returncode}"}


def ratios(run: dict[str, list[Result]]) -> list[Result]:
    """Only where both sides trained the same number of parameters under the same limit."""
    return [
        {
            "limit_bytes": ours["limit_bytes"],
            "ratio": ours["tokens_per_second"] / peer["tokens_per_second"],
        }
        for ours in run["ours"]
        for peer in run["peer"]
        if (ours | peer).keys().isdisjoint(("error", "one_document"))
        and all(ours[key] == peer[key] for key in ("limit_bytes", "trained_parameters"))
    ]


def show(side: str, result: Result) -> None:
    limit = f"{result['limit_bytes'] / GIB:g} GiB" if result["limit_bytes"] else "no limit"
    if "one_document" in result:
        length = result.get("longest_document")
        limit = f"one document of {length:,} tokens" if length else "one document"
    if "tokens_per_second" in result:
        peak = f", {result['peak_bytes'] / GIB:.1f} GiB" if result["peak_bytes"] else ""
        text = f"{result['tokens_per_second']:,.0f} tokens/s"
        text += f", micro-batches of {result['micro_tokens']}{peak}"
    else:
        text = result.get("error") or f"{result['ratio']:.2f}x"
    print(f"{side}, {limit}: {text}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_peer_options(parser)
    add("--commands", type=Path, default=ROOT / "build/bin", help="the folder of pm-bench")
    add("--sides", nargs="+", choices=["ours", "peer"], default=["ours", "peer"])
    add("--limits", type=float, nargs="+", default=[0, 22], help="in GiB; 0 is none")
    add("--model", choices=MODELS, default="falcon_mamba")
    add("--mix", default="dense", help="of our documents; the peer's batches are always dense")
    add("--rank", type=int, default=16, help="0 trains every weight")
    add("--targets", help="by default, all that PEFT adapts on the fused path")
    for size in ("--layers", "--width", "--vocab-size"):
        add(size, type=int, help="by default, the published model's")
    add("--length", type=int, default=DENSE_LENGTH, help="of a sequence; less only for a dry run")
    add("--step-rows", type=int, default=15, help="sequences in a step")
    add("--peer-rows", type=int, help="the most sequences to try in the peer's micro-batch")
    add("--steps", type=int, default=2)
    add(
        "--document-tokens",
        type=int,
        default=0,
        help="also take a step on one document this long, and find the peer's longest up to it",
    )
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU only for a dry run")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    shared = ("device", "rank", "targets", "length", "step_rows", "steps")
    job = {key: getattr(options, key) for key in (*shared, "document_tokens", "tunings")}
    job["peer_rows"] = options.peer_rows or options.step_rows
    job["limits"] = [int(limit * GIB) for limit in options.limits]
    shape_of, targets = MODELS[options.model]
    job["targets"] = job["targets"] or targets
    sizes = {key: getattr(options, key) for key in ("layers", "width", "vocab_size")}
    shape = shape_of(**{key: size for key, size in sizes.items() if size})
    run: dict[str, list[Result]] = {"ours": [], "peer": []}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(shape))
        for side in options.sides:
            for result in (time_ours if side == "ours" else time_peer)(
                options, job | {"config": folder}
            ):
                run[side].append(result)
                show(side, result)
                options.output.write_text(
                    json.dumps(run | {"job": job | shape, "ratios": ratios(run)})
                )
    for ratio in ratios(run):
        show("ours over the peer", ratio)
    sys.exit(any("error" in result for results in run.values() for result in results))


if __name__ == "__main__":
    main()
