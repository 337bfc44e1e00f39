"""Sockeye's trainer, also printing the real target tokens and the loss that its own log leaves out.

It runs in the peers' environment, as `python sockeye_driver.py UPDATES_BETWEEN_LINES ARGUMENTS...`.
"""

import sys
from typing import Any

from sockeye import train, training

every = int(sys.argv.pop(1))
plain_step, tokens = training.EarlyStoppingTrainer._step, list[int]()


def counted_step(trainer: Any, batch: Any) -> Any:
    tokens.append(int((batch.labels["target_label"] != 0).sum()))
    result = plain_step(trainer, batch)
    if len(tokens) == every:
        metric = trainer.loss_functions[0].metric
        print(f"progress {sum(tokens)} {metric.get()}", flush=True)
        metric.reset()
        tokens.clear()
    return result


training.EarlyStoppingTrainer._step = counted_step
training.Speedometer.__call__ = lambda *_, **__: None  # it would reset the loss
train.main()
