"""Times causal attention here and in PyTorch's FlashAttention back end, on the same GPU.

It needs only torch: python3 -m tools.peers.train.attention -o attention.json
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tools.peers.train.batching import DENSE_LENGTH
from tools.peers.train.compare import ROOT
from tools.peers.train.ratios import Result

ROUNDS, REPEATS = 5, 10  # as in pm-bench operators


def time_ours(options: argparse.Namespace, shape: str) -> dict[int, Result]:
    """Both passes, by the sequences' length."""
    line = [options.commands / "pm-bench", "operators", "--json", "--device", options.device]
    line += ["--attention", shape, "--tokens", options.tokens, "--repeats", REPEATS]
    results = json.loads(subprocess.check_output(list(map(str, line))))["results"]
    lengths = {"dense": DENSE_LENGTH, "document": options.tokens}
    return {
        lengths[result["mix"]]: {
            "seconds": sum(row["seconds"] for row in result["operators"]),
            "repeats_its_bits": result["repeats_its_bits"],
        }
        for result in results
        if result["mix"] in lengths
    }


def time_peer(options: argparse.Namespace, shape: str, length: int) -> Result:
    heads, key_heads, size = map(int, shape.split(","))
    q, k, v, d_out = (
        torch.randn(options.tokens // length, length, count, size, device=options.device)
        .to(torch.bfloat16 if options.device == "cuda" else torch.float32)
        .transpose(1, 2)
        .requires_grad_()
        for count in (heads, key_heads, key_heads, heads)
    )

    def both_passes() -> tuple[torch.Tensor, ...]:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=True, enable_gqa=True
            )
        return torch.autograd.grad(out, (q, k, v), d_out)

    def time_round() -> float:
        both_passes()[0][0, 0, 0, 0].item()  # waits for the device
        started = time.perf_counter()
        for _ in range(REPEATS):
            gradients = both_passes()
        gradients[0][0, 0, 0, 0].item()
        return (time.perf_counter() - started) / REPEATS

    return {
        "peer_seconds": min(time_round() for _ in range(ROUNDS)),
        "peer_repeats_its_bits": all(map(torch.equal, both_passes(), both_passes())),
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the JSON file of all results")
    add("--commands", type=Path, default=ROOT / "build/bin", help="the folder of pm-bench")
    add("--shapes", nargs="+", default=["12,4,128", "32,8,64"], help="heads, key heads and size")
    add("--tokens", type=int, default=16 * DENSE_LENGTH, help=f"a multiple of {DENSE_LENGTH}")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU only for a dry run")
    options = parser.parse_args()
    if options.tokens < 1 or options.tokens % DENSE_LENGTH:
        parser.error(f"--tokens must be a multiple of {DENSE_LENGTH}")
    return options


def main() -> None:
    options = parse_options()
    results = []
    for shape in options.shapes:
        for length, ours in time_ours(options, shape).items():
            peer = time_peer(options, shape, length)
            ratio = peer["peer_seconds"] / ours["seconds"]
            results.append({"shape": shape, "length": length, "ratio": ratio} | ours | peer)
            options.output.write_text(json.dumps({"torch": torch.__version__, "results": results}))
            print(
                f"{shape} at {length}: {1e3 * ours['seconds']:.2f} ms, {ratio:.2f}x the peer's "
                f"speed; the same bits twice: ours {ours['repeats_its_bits']}, the peer's "
                f"{peer['peer_repeats_its_bits']}"
            )


if __name__ == "__main__":
    main()
