"""The CPU time and peak memory of every command, on a small generated set and on ones with ten times as much.

    python benchmarks/scaling.py

Training is held to ten steps at 128 px, so that what grows is the work around it. Such a model proposes as many boxes
as it may, which is the worst case for scoring.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from harness import LSDI, run

SMALL = {"images": 150, "pixels": 256**2, "boxes": 4, "classes": 4}
SHORT = ["--trainer.max_steps=10", "--trainer.accelerator=cpu"]
FIT = ["--config=models/yolo11", "--data.image_size=128", "--data.batch_size=8", "--data.tile=false", *SHORT]
ON_IMAGES = ["--source=set/images"]
COMMANDS = {
    "data": [*LSDI, "data", "set"],
    "fit": [*LSDI, "fit", "--data.root=set", *FIT, "--output=fit"],
    "prune": [*LSDI, "prune", "--weights=fit/best.ckpt", *SHORT],
    "test": [*LSDI, "test", "--weights=fit/best.ckpt"],
    "explain": [*LSDI, "explain", "--weights=fit/best.ckpt", *ON_IMAGES, "--limit=4"],
    "export": [*LSDI, "export", "--weights=fit/best.ckpt", "--format=onnx", "--output=export"],
    "predict": [*LSDI, "predict", "--weights=export/model.onnx", *ON_IMAGES],
    "load().predict": [
        sys.executable,
        "-c",
        "import lsdi_lightning as l; l.load('export/model.onnx').predict('set/images')",
    ],
}


def write_set(folder: Path, images: int, pixels: int, boxes: int, classes: int) -> None:
    """Bright squares on a blotchy ground, with YOLO labels."""
    random, side = np.random.default_rng(0), round(pixels**0.5)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("".join(f"class {number}\n" for number in range(classes)))
    for number in range(images):
        picture = cv2.resize(random.integers(160, size=(32, 32, 3), dtype=np.uint8), (side, side))
        centres, sizes = random.uniform(0.1, 0.9, (boxes, 2)), random.uniform(0.08, 0.2, (boxes, 2))
        for corners in (np.hstack([centres - sizes / 2, centres + sizes / 2]) * side).astype(int).tolist():
            cv2.rectangle(picture, corners[:2], corners[2:], (255, 255, 255), 2)
        cv2.imwrite(str(folder / f"images/{number}.jpg"), picture)
        rows = np.column_stack([random.integers(classes, size=boxes), centres, sizes])
        np.savetxt(folder / f"labels/{number}.txt", rows, "%d %.5f %.5f %.5f %.5f")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Set |", " | ".join(f"`{name}`" for name in COMMANDS), "|\n" + "| --- " * (len(COMMANDS) + 1) + "|")
    cases = {"Small": SMALL} | {f"10x {key}": SMALL | {key: 10 * value} for key, value in SMALL.items()}
    for name, sizes in cases.items():
        with TemporaryDirectory() as folder:
            work = Path(folder)
            write_set(work / "set", **sizes)
            runs = [run(command, work, LSDI_CACHE=str(work / "cache")) for command in COMMANDS.values()]
        cells = " | ".join(f"{each.cpu_seconds:.1f} s, {each.peak_mb / 1024:.1f} GB" for each in runs)
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
