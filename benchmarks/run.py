"""Every comparison with Ultralytics in docs/speed.md, as one table.

    python benchmarks/run.py --data DATA [--device cuda] [--full]

DATA holds NEU-DET and pku-market-pcb. Models that are not given are trained, and kept in --work. Without --full or
--peer-weights, the peer predicts with a model of a few epochs: its times hold, and its accuracy does not.
"""

import argparse
from pathlib import Path

import harness
import latency
import startup
import throughput
import tiles
import training
from model_files import existing

PARTS = {"training": training, "throughput": throughput, "latency": latency, "tiles": tiles, "startup": startup}


def trained(options: argparse.Namespace, name: str, *command: object) -> Path:
    """A finished run is left as it is, so this trains only once."""
    place = ["--output", options.work / name, "--trainer.accelerator", options.device, "--trainer.devices=1"]
    harness.run([*harness.LSDI, *command, *place, "--report=false"], options.work, options.cores)
    return options.work / name / "best.ckpt"


def fill_in_models(options: argparse.Namespace, part: str) -> None:
    options.weights = options.weights or options.work / "fast-0/best.ckpt"
    options.peer_weights = options.peer_weights or options.work / "peer-0/weights/best.pt"
    if part == "latency" and not options.fastest_weights:
        prune = ["prune", "--weights", options.weights, "--speedup=6", "--trainer.max_epochs=10"]
        options.fastest_weights = trained(options, "pruned", *prune)
    if part == "tiles" and not options.tiled_weights:
        fit = ["fit", "--config=pcb", "--config=models/yolo11", "--data.root", options.data / "pku-market-pcb"]
        options.tiled_weights = trained(options, "tiled", *fit, "--trainer.max_epochs=15")


def main() -> None:
    parser = harness.parser(__doc__)
    harness.add_data_options(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--weights", type=existing, help="Our YOLO11n. By default, the training part's.")
    parser.add_argument("--peer-weights", type=existing, help="The peer's YOLO11n. By default, the training part's.")
    parser.add_argument("--fastest-weights", type=existing, help="A smaller model of ours, as accurate as the peer.")
    training.add_options(parser)
    throughput.add_options(parser)
    tiles.add_options(parser)
    options, rows = parser.parse_args(), []
    for part in options.only:
        fill_in_models(options, part)
        rows += PARTS[part].measure(options)
    harness.print_rows(rows)


if __name__ == "__main__":
    main()
