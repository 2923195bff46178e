"""Training the models of Hochlehnert et al. on the squared error of ten unrolled steps."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from neuroenvs.baselines.stepwise import StepwiseModule, StepwiseTwin
from neuroenvs.data.windows import Windows
from neuroenvs.identification.job import Job

_UNROLLED, _BATCH, _UPDATES = 10, 32, 2000


def fit_stepwise(job: Job, variant: str) -> tuple[StepwiseTwin, StepwiseTwin]:
    """Adam at 0.01 in batches of 32. The paper stops by no validation, and neither does this."""
    module = StepwiseModule(job.spec, variant, job.restitution, int(job.rng.integers(2**31)))
    length = min(_UNROLLED, max(map(len, job.training.actions)))
    windows = Windows.of(job.training, length, stride=1, whole=True)
    touches = windows.contacts[..., : job.spec.signals].astype(float)
    states, actions, flags = map(job.tensor, (windows.states, windows.actions, touches))
    decay = 0.0 if variant.startswith("resnet") else 5e-3 if job.spec.coordinates == 1 else 5e-6
    feedback = variant in ("cd-lagrange", "resnet-contact")

    def root_loss(rows: Any = slice(None)) -> Tensor:
        predicted, logits = module.unroll(states[rows, 0], actions[rows], flags[rows])
        loss = (predicted - states[rows, 1:]).square().sum((1, 2)).mean()
        if feedback:
            loss = loss + length * binary_cross_entropy_with_logits(logits, flags[rows])
        weights = module.hidden.weight, module.output.weight
        return torch.sqrt(loss + decay * sum(weight.square().sum() for weight in weights))

    def twin() -> StepwiseTwin:
        return StepwiseTwin(job.spec, copy.deepcopy(module).to("cpu", torch.float64))

    epochs = max(5, _UPDATES * _BATCH // len(windows))
    job.train(
        module,
        root_loss,
        root_loss,
        rows=len(windows),
        optimizer="adam",
        epochs=epochs,
        best=twin,
        batch=_BATCH,
    )
    return (trained := twin()), trained


fit_cd_lagrange = partial(fit_stepwise, variant="cd-lagrange")
fit_no_touch = partial(fit_stepwise, variant="cd-lagrange-no-touch")
fit_resnet = partial(fit_stepwise, variant="resnet")
fit_resnet_contact = partial(fit_stepwise, variant="resnet-contact")
fit_vin = partial(fit_stepwise, variant="vin")
