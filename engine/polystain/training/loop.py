"""The one training loop: steps, checkpoints, curves and samples, in one folder."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from polystain.datasets.layout import write_rgb
from polystain.outputs.atomic import atomic
from polystain.plan import Tick
from polystain.training.monitor import LossLog
from polystain.training.optimising import rank
from polystain_models.errors import PolystainError

CHECKPOINT = "checkpoint.pt"


class Learner(Protocol):
    def step(self, number: int, progress: float) -> dict[str, float]:
        """Returns the losses."""

    def checkpoint(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Schedule:
    steps: int
    checkpoint_every: int
    identity: str
    """What a resumed run must share with the one that it continues."""
    minutes: float | None = None


def learn(
    learner: Learner,
    schedule: Schedule,
    folder: Path,
    tick: Tick,
    samples: Callable[[], NDArray[np.uint8]] | None = None,
) -> int:
    """Continues from the folder's checkpoint, if it has one. Returns the number of steps in all."""
    step, spent_s, log = 0, 0.0, LossLog([])
    if (folder / CHECKPOINT).exists():
        state = torch.load(folder / CHECKPOINT, "cpu", weights_only=True)
        if state["identity"] != schedule.identity:
            raise PolystainError("invalid_recipe", f"{folder} was started with another recipe or base model")
        learner.restore(state["trainer"])
        step, spent_s, log = state["step"], state["spent_s"], LossLog(state["log"])

    def share_done() -> float:
        return max(step / schedule.steps, spent_s / (60 * schedule.minutes) if schedule.minutes else 0)

    while share_done() < 1:
        started = time.monotonic()
        losses = learner.step(step, share_done())
        if not all(map(math.isfinite, losses.values())):
            raise PolystainError(
                "training_diverged", f"a loss is not finite at step {step}; lower learning_rate"
            )
        step, spent_s = step + 1, spent_s + time.monotonic() - started
        save = step % schedule.checkpoint_every == 0 or share_done() >= 1
        log.add(step, losses, close=save)
        if save:
            state = {
                "identity": schedule.identity,
                "step": step,
                "spent_s": spent_s,
                "log": log.rows,
                "trainer": learner.checkpoint(),
            }
            if not rank():
                folder.mkdir(parents=True, exist_ok=True)
                with atomic(folder / CHECKPOINT) as temporary:
                    torch.save(state, temporary)
                log.write(folder)
                if samples:
                    write_rgb(folder / "samples" / f"{step:07}.jpg", samples())
        tick(min(share_done(), 1))
    return step
