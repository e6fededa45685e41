"""The LightningModule."""

import logging
import math
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import asdict, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lsdi_lightning.blocks.building import probe
from lsdi_lightning.card import ModelCard
from lsdi_lightning.checkpoint import Checkpoint, describe, read_checkpoint
from lsdi_lightning.compression.distillation import Teacher, read_teacher
from lsdi_lightning.data.defaults import MIN_SIDE
from lsdi_lightning.data.position import Position
from lsdi_lightning.errors import LsdiError, some
from lsdi_lightning.evaluation.operating_point import OperatingPoint
from lsdi_lightning.evaluation.scores import Scores
from lsdi_lightning.inference.torch_runtime import TorchRuntime
from lsdi_lightning.losses.assigner import Assigner
from lsdi_lightning.losses.detection import detection_loss
from lsdi_lightning.models.detector import Detector, with_default_model
from lsdi_lightning.slots import build, merge
from lsdi_lightning.training import optimizers
from lsdi_lightning.training.averaging import Averaging, NewStatistics, floating_state
from lsdi_lightning.training.guard import MOST_IN_A_ROW, StepGuard
from lsdi_lightning.training.hardware import FloatDepthwise
from lsdi_lightning.training.muon import Muon
from lsdi_lightning.training.optimizers import OptimizerName, Schedule
from lsdi_lightning.training.replay import ReplayedLoss
from lsdi_lightning.training.scorer import ScoringModule
from lsdi_lightning.training.transfer import Transfer, start_from

log = logging.getLogger(__name__)
SLOTS = ("backbone", "neck", "head", "attach", "box_loss")
LOSS_TERMS = ("loss", "box", "cls", "dfl", "teacher")
CLIP_NORM = 10.0


class DetectionModule(ScoringModule):
    """A detector and the recipe that trains it. The network is built once the data's classes are known.

    Args:
        backbone: A registered name, or a mapping of `name` and options. By default a pretrained `timm` model.
        neck: As `backbone`. By default `pan`.
        head: As `backbone`. By default `yolo11`.
        attach: A block to run after each of these stages, such as `{stage3: sam}`.
        box_loss: As `backbone`. By default `ciou`.
        loss_gains: The weights of the box, class and distribution losses.
        assigner: How anchors are assigned to true boxes.
        optimizer: `muon`, `adamw` or `sgd`.
        lr: The peak learning rate. By default 0.003 for Muon, 0.002 for AdamW and 0.01 for SGD.
        weight_decay: By default 0.05, or 0.0005 for SGD.
        momentum: By default 0.9, or 0.937 for SGD.
        backbone_lr: The backbone's rate as a share of `lr`. 0 freezes it. By default 0.3 if pretrained, else 1.
        nominal_batch: If set, gradients are summed over about this many images a step, as in the papers.
        schedule: How the rate moves through the run.
        ema: The moving average of the weights.
        nms_iou: Of two boxes of a class that overlap more than this, the weaker is dropped.
        vote_iou: A kept box becomes the score-weighted mean of all that overlap it by more. `null` leaves it as it is.
        max_detections: The most boxes in an image. By default 100, or more if the data is crowded.
        operating_point: How each class's threshold is chosen on the validation split. By default, for the best F1.
        weights: A checkpoint to start from. Its classes and blocks may differ.
        teacher: A checkpoint with the same classes, to learn from beside the labels.
        teacher_gain: The weight of the teacher's loss.
        cuda_graphs: On one GPU, replay a recording of the step. Blocks must then keep no state in Python.
    """

    detector: Detector
    averaged: Detector

    def __init__(
        self,
        backbone: str | dict[str, Any] | None = None,
        neck: str | dict[str, Any] | None = None,
        head: str | dict[str, Any] | None = None,
        attach: dict[str, Any] | None = None,
        box_loss: str | dict[str, Any] | None = None,
        loss_gains: tuple[float, float, float] = (7.5, 0.5, 1.5),
        assigner: Assigner = Assigner(),  # noqa: B008, frozen
        optimizer: OptimizerName = "muon",
        lr: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        backbone_lr: float | None = None,
        nominal_batch: int | None = None,
        schedule: Schedule = Schedule(),  # noqa: B008
        ema: Averaging = Averaging(),  # noqa: B008
        nms_iou: float = ModelCard.nms_iou,
        vote_iou: float | None = ModelCard.vote_iou,
        max_detections: int | None = None,
        operating_point: OperatingPoint = OperatingPoint(),  # noqa: B008
        weights: str | None = None,
        teacher: str | None = None,
        teacher_gain: float = 1.0,
        cuda_graphs: bool = False,
    ) -> None:
        given = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        super().__init__(self._own_runtime)
        # Plain data only, so that a checkpoint opens with `weights_only=True`.
        plain = {key: asdict(value) if is_dataclass(value) else value for key, value in given.items()}  # type: ignore[arg-type]
        self.save_hyperparameters(plain | {key: given[key] and str(given[key]) for key in ("weights", "teacher")})
        self.assigner, self.schedule = Assigner(**plain["assigner"]), Schedule(**plain["schedule"])
        self.ema, self.operating_point = Averaging(**plain["ema"]), OperatingPoint(**plain["operating_point"])
        self.box_loss = build("loss", merge("ciou", box_loss or {}), "model.box_loss")
        self._check_ranges()
        self.card: ModelCard | None = None
        self.transfer: Transfer | None = None
        self._memory: dict[str, Any] | None = None
        self._teacher: Any = None
        self._guard: StepGuard | None = None
        self._skipped_before = 0
        self._replayed: ReplayedLoss | None = None
        self._room = 16

    def _check_ranges(self) -> None:
        unbounded = ("lr", "weight_decay", "backbone_lr", "teacher_gain")
        ranges = dict.fromkeys(unbounded, (0.0, math.inf)) | {
            "momentum": (0, 0.9999),
            "nms_iou": (0, 1),
            "vote_iou": (0.1, 0.95),
        }
        for key, (low, high) in (ranges | {"nominal_batch": (1, math.inf), "max_detections": (1, 10_000)}).items():
            if self.hparams[key] is not None and not low <= self.hparams[key] <= high:
                raise LsdiError(f"model.{key} must lie from {low} to {high}, not {self.hparams[key]}.")
        if self.hparams["optimizer"] not in optimizers.DEFAULT_LR:
            raise LsdiError(f"model.optimizer must be one of {some(optimizers.DEFAULT_LR)}.")

    def setup(self, stage: str) -> None:
        if self.card is None and stage == "fit" and not self.trainer.ckpt_path:
            self.build(self.data.card)
        if self.card is not None:
            self._share_card()

    def build(self, card: ModelCard) -> None:
        """Make the network for data of this kind, from scratch, pretrained parts, or `weights`."""
        slots = {key: self.hparams[key] for key in SLOTS if key != "box_loss"}
        limit = self.hparams["max_detections"] or card.max_detections
        overlaps = {key: self.hparams[key] for key in ("nms_iou", "vote_iou")}
        self.card = replace(card, max_detections=limit, thresholds=None, **overlaps)
        if self.hparams["teacher"]:
            read_teacher(self.hparams["teacher"], card.classes)
        if self.hparams["weights"]:
            detector, self.transfer = start_from(read_checkpoint(self.hparams["weights"]), self.card, slots)
            log.info("%s", self.transfer)
        else:
            detector = Detector(len(card.classes), card.image_size, **with_default_model(slots))
            detector.load_pretrained()
        self.set_detector(detector)

    def set_detector(self, detector: Detector) -> None:
        """Train this network from here on, with a fresh average. Call it before the optimiser is made."""
        self.detector = detector.train().requires_grad_(True).to(memory_format=torch.channels_last)
        self.averaged = deepcopy(self.detector).eval().requires_grad_(False)
        if self.hparams["backbone_lr"] == 0:
            optimizers.backbone_trunk(self.detector).eval().requires_grad_(False)

    def _share_card(self) -> None:
        """Data is prepared as this model expects, whatever the data alone would suggest."""
        assert self.card is not None
        if tuple(self.data.dataset.classes) != self.card.classes:
            raise LsdiError(
                f"The model's classes ({some(self.card.classes)}) are not the data's "
                f"({some(self.data.dataset.classes)}). Give the data `classes`, or start a new run with `weights`."
            )
        self.data.card = self.card

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes and scores at every anchor, from the averaged weights."""
        return self.averaged.eval().detect(images)

    def _own_runtime(self, device: torch.device) -> TorchRuntime:
        if self.card is None:
            raise LsdiError("This module has no trained network. Fit it, or give `ckpt_path`.")
        return TorchRuntime(self.averaged, self.card, device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        name = self.hparams["optimizer"]
        defaults = {
            "lr": optimizers.DEFAULT_LR,
            "weight_decay": optimizers.DEFAULT_DECAY,
            "momentum": optimizers.DEFAULT_MOMENTUM,
        }
        lr, decay, momentum = (
            table[name] if self.hparams[key] is None else self.hparams[key] for key, table in defaults.items()
        )
        if nominal := self.hparams["nominal_batch"]:
            decay *= self.data.batch_size * max(1, round(nominal / self.data.batch_size)) / nominal
        return optimizers.make_optimizer(self.detector, name, lr, decay, momentum, self.hparams["backbone_lr"])

    def on_fit_start(self) -> None:
        if self.trainer.max_steps < 0 and (self.trainer.max_epochs or 0) < 0:
            raise LsdiError("The schedule needs the run's length. Set --trainer.max_epochs or --trainer.max_steps.")
        self._memory = self.data.memory
        self.operating_point.check(self.data.dataset.split("val"))
        if not _takes_smaller_inputs(self.detector):
            self.data.augment = replace(self.data.augment, start_size=1.0)
        if self.hparams["teacher"]:
            assert self.card is not None
            sizes = sorted(((record.height, record.width) for record in self.data.records("train")), key=math.prod)
            usual = sizes[len(sizes) // 2]
            self._teacher = Teacher(self.hparams["teacher"], self.detector, self.card, self.device, usual)

    def on_train_start(self) -> None:
        self._guard = StepGuard(self.detector, self._skipped_before)
        self._averaging = floating_state(self.averaged), floating_state(self.detector)
        self._statistics = NewStatistics(self.detector)
        if self.hparams["cuda_graphs"]:
            if self.device.type != "cuda" or self.trainer.world_size > 1 or self._scaler:
                raise LsdiError("model.cuda_graphs needs one CUDA GPU, in bfloat16 or float32. Leave it out here.")
            self._replayed = ReplayedLoss(self._loss, self.detector)
            if isinstance(optimizer := self.trainer.optimizers[0], Muon):
                optimizer.use_cuda_graph()

    def on_train_end(self) -> None:
        self._statistics.restore()
        self._replayed = None  # it holds a step's memory

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        trainer, per_epoch = self.trainer, int(self.trainer.num_training_batches)
        length = round(Position.of(trainer).epochs * per_epoch)
        position = (self.current_epoch * per_epoch + batch_idx, length, per_epoch)
        self.schedule.apply(trainer.optimizers[0], *position)
        if nominal := self.hparams["nominal_batch"]:
            full = max(1.0, nominal / self.data.batch_size)
            trainer.accumulate_grad_batches = round(1 + self.schedule.warmth(*position) * (full - 1))
        self._statistics.before_batch()
        if batch_idx % MOST_IN_A_ROW == 0:
            self._stop_if_stuck()

    def training_step(self, batch: dict[str, Any]) -> Tensor:
        images, boxes, labels = self.data.augment.apply(batch, self.data.card), batch["boxes"], batch["labels"]
        if self._replayed:  # a recording has fixed shapes, so room for boxes only ever grows
            self._room = max(self._room, 2 ** math.ceil(math.log2(labels.shape[1])))
            spare = self._room - labels.shape[1]
            boxes, labels = functional.pad(boxes, (0, 0, 0, spare)), functional.pad(labels, (0, spare), value=-1)
        loss, terms = (self._replayed or self._loss)(images, boxes, labels)
        logged = {f"train/{name}": term for name, term in zip(LOSS_TERMS, terms, strict=False)}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=len(images), sync_dist=True)
        if self.hparams["nominal_batch"] or self.hparams["optimizer"] == "sgd":
            loss = loss * (self.data.batch_size * self.trainer.accumulate_grad_batches)
        # A loss that is not finite must spoil the gradient, which is all that the guard and the other ranks see.
        return loss * (1 + 0 * loss.detach())

    def _loss(self, images: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the values of `LOSS_TERMS` for the log."""
        with FloatDepthwise() if self.device.type == "cpu" else nullcontext():
            dense = self.detector(images)
        *sums, weight = detection_loss(dense, boxes, labels, self.assigner, self.box_loss)
        # Lightning averages gradients over ranks, so each divides by its share of the whole batch's normaliser.
        ranks = self.trainer.world_size
        share = self.trainer.strategy.reduce(weight, reduce_op="sum").clamp(min=1) / ranks
        terms = [gain * total / share for gain, total in zip(self.hparams["loss_gains"], sums, strict=True)]
        if self._teacher:
            per_image = self._teacher.loss_sum(images, dense) * ranks / self.data.batch_size
            terms.append(self.hparams["teacher_gain"] * per_image)
        loss = torch.stack(terms).sum()
        return loss, torch.stack([loss, *terms]).detach().nan_to_num(0, 0, 0)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        assert self._guard is not None
        if self._scaler:  # Lightning leaves this to a fused optimiser, which is after the clipping
            self._scaler.unscale_(optimizer)
        limit = self.trainer.gradient_clip_val
        self._guard.inspect(optimizer, CLIP_NORM if limit is None else limit or math.inf)

    def configure_gradient_clipping(self, *args: Any, **kwargs: Any) -> None:
        """The guard has clipped already."""

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.ema.update(*self._averaging, self.global_step)
        self.detector.zero_grad()

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        """Done after each step, as Lightning's timing assumes a fixed accumulation."""

    @property
    def _scaler(self) -> Any:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def _stop_if_stuck(self) -> None:
        assert self._guard is not None
        # A gradient scaler's first steps overflow by design, however short an epoch is.
        self._guard.stop_if_stuck(MOST_IN_A_ROW if self._scaler else int(self.trainer.num_training_batches))

    def on_train_epoch_end(self) -> None:
        assert self._guard is not None
        self._stop_if_stuck()
        rate = max(group["lr"] for group in self.trainer.optimizers[0].param_groups)
        self.log_dict({"train/lr": rate, "train/skipped": float(self._guard.skipped)}, sync_dist=True, reduce_fx="max")

    def settle(self, scores: Scores) -> Scores:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            scores = scores.with_thresholds(self.operating_point)
            self.card = scores.card
        return scores

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.card is not None
        checkpoint["lsdi"] = describe(self.averaged, self.card, self._memory)
        checkpoint["skipped_steps"] = int(self._guard.skipped) if self._guard else self._skipped_before
        if "optimizer_states" not in checkpoint:  # nothing can resume from it, so the averaged weights are enough
            checkpoint["state_dict"] = {
                k: v for k, v in checkpoint["state_dict"].items() if not k.startswith("detector.")
            }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = Checkpoint("The checkpoint", checkpoint)
        self.card, self._memory, self._skipped_before = saved.card, saved.data, checkpoint.get("skipped_steps", 0)
        self.set_detector(saved.detector())
        checkpoint["state_dict"] = self.detector.state_dict(prefix="detector.") | checkpoint["state_dict"]
        if self._trainer is not None:
            self._share_card()


def _takes_smaller_inputs(detector: Detector) -> bool:
    """Some transformers are built for one size."""
    try:
        probe(detector, "", detector.example()[..., :MIN_SIDE, :MIN_SIDE])
    except LsdiError:
        return False
    return True
