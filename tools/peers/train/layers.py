"""Compares packmamba.nn's layers with mamba_ssm's, in results and in time, on the same GPU.

Both have the same fp32 weights and run under bf16 autocast, forward and backward.
"""

import argparse
import json
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import torch

from tools.peers.train.compare import add_peer_options
from tools.peers.train.ratios import Result, table

SIZES = [(2048, 16, 2048), (256, 8, 256)]  # width, batch, length; Triton tunes on the first
ROUNDS, ROUND_SECONDS = 4, 0.25
MOST_ERROR = 0.05


class Pair:
    def __init__(self, kind: str, width: int, batch: int, length: int) -> None:
        import mamba_ssm
        import packmamba.nn

        self.name = {"layer": kind, "width": width, "batch": batch, "length": length}
        self.layers = []
        for package in (packmamba.nn, mamba_ssm):
            torch.manual_seed(0)
            self.layers.append(getattr(package, kind)(width, device="cuda"))
        ours, peer = (layer.state_dict() for layer in self.layers)
        self.same_start = all(torch.equal(ours[name], peer[name]) for name in peer)
        self.layers[0].load_state_dict(peer)
        self.x, self.d_y = torch.randn(2, batch, length, width, device="cuda").bfloat16()

    def both_passes(self, layer: torch.nn.Module) -> dict[str, torch.Tensor]:
        inputs = {"x": self.x.detach().requires_grad_()} | dict(layer.named_parameters())
        with torch.autocast("cuda", torch.bfloat16):
            y = layer(inputs["x"])
        gradients = torch.autograd.grad(y, list(inputs.values()), self.d_y)
        return {"y": y.detach()} | dict(zip(inputs, gradients, strict=True))

    def errors(self) -> dict[str, float]:
        """The norm of each difference, over that of mamba_ssm's tensor."""
        ours, peer = map(self.both_passes, self.layers)
        return {
            name: ((ours[name].float() - want).norm() / want.float().norm()).item()
            for name, want in peer.items()
        }

    def seconds(self, layer: torch.nn.Module, calls: int) -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            self.both_passes(layer)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / calls

    def compare(self) -> Result:
        errors = self.errors()
        calls = [int(ROUND_SECONDS / self.seconds(layer, 3)) + 1 for layer in self.layers]
        rounds = [list(map(self.seconds, self.layers, calls)) for _ in range(ROUNDS)]
        ours, peer = map(min, zip(*rounds, strict=True))
        times = {"seconds": ours, "peer_seconds": peer, "ratio": peer / ours}
        return self.name | times | {"same_start": self.same_start, "errors": errors}


def as_markdown(results: list[Result]) -> str:
    rows = [
        [r["layer"], f"{r['batch']} x {r['length']} x {r['width']}", f"{1e3 * r['seconds']:.2f}"]
        + [f"{1e3 * r['peer_seconds']:.2f}", f"{r['ratio']:.2f}x"]
        + [f"{max(r['errors'].values()):.2%}", str(r["same_start"])]
        for r in results
    ]
    columns = ["Layer", "x", "Ours, ms", "mamba_ssm, ms", "Speed-up", "Largest difference"]
    return table([*columns, "A seed gives the same weights"], rows)


def all_pairs() -> list[Pair]:
    return [Pair(kind, *size) for size, kind in product(SIZES, ["Mamba", "Mamba2"])]


def main() -> int:
    parser = argparse.ArgumentParser(prog="layers", description=__doc__)
    add_peer_options(parser)
    options = parser.parse_args()
    sys.path.append(str(options.site))
    from tools.peers.train import compiling

    pairs = all_pairs()
    if options.tunings:
        compiling.load_tunings(Path(options.tunings))
    compiling.prepare([partial(pair.both_passes, pair.layers[1]) for pair in pairs])
    if options.tunings:
        compiling.save_tunings(Path(options.tunings))
    results = [pair.compare() for pair in pairs]
    options.output.write_text(json.dumps({"torch": torch.__version__, "results": results}))
    print(as_markdown(results))
    return int(not all(error <= MOST_ERROR for r in results for error in r["errors"].values()))


if __name__ == "__main__":
    raise SystemExit(main())
