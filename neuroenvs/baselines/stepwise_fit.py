"""Training the models of Hochlehnert et al. on the squared error of ten unrolled steps."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from neuroenvs.baselines.stepwise import Stepwise
from neuroenvs.data.windows import Windows
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.networks.training import Trainable, tensor, train
from neuroenvs.models.perceptron import logistic
from neuroenvs.symbolic.tensors import Tensors
from neuroenvs.twins.twin import Twin

_UNROLLED, _BATCH, _UPDATES = 10, 32, 2000


def _untrained(job: Job, variant: str) -> Stepwise:
    """Each layer is uniform within one over the root of its inputs, and the drive is 0."""
    body = Stepwise(variant, job.restitution)
    body.check(job.spec)
    shapes, values = body.shapes(job.spec), {}
    for name, shape in shapes.items():
        inputs = shapes.get(f"{name.rpartition('.')[0]}.weight", (0, np.inf))[1]
        values[name] = job.rng.uniform(-1, 1, shape) / np.sqrt(inputs)
    return replace(body, values=values)


def fit_stepwise(job: Job, variant: str) -> Draft:
    """Adam at 0.01 in batches of 32. The paper stops by no validation, and neither does this."""
    body, algebra = _untrained(job, variant), Tensors()
    module = Trainable(body, dict.fromkeys(body.values))
    length = min(_UNROLLED, max(map(len, job.training.actions)))
    windows = Windows.of(job.training, length, stride=1, whole=True)
    touches = windows.contacts[..., : job.spec.signals].astype(float)
    states, actions, flags = (tensor(job, a.T) for a in (windows.states, windows.actions, touches))
    decay = 0.0 if variant.startswith("resnet") else 5e-3 if job.spec.coordinates == 1 else 5e-6
    feedback = variant in ("cd-lagrange", "resnet-contact")

    def root_loss(rows: Any = slice(None)) -> Tensor:
        p, x, predicted, sensed = (
            module.columns(),
            states[:, 0, rows],
            list[Tensor](),
            list[Tensor](),
        )

        def gate(seen: Tensor) -> Tensor:
            if feedback:
                return flags[:, len(predicted), rows]
            return logistic(algebra, body.logits(algebra, p, seen.detach()))

        for t in range(length):
            u = actions[:, t, rows]
            x, seen = body.advance(algebra, job.spec, p, x, u, gate if job.spec.signals else None)
            predicted.append(x)
            sensed.append(seen.detach())
        loss = (torch.stack(predicted, 1) - states[:, 1:, rows]).square().sum((0, 1)).mean()
        if feedback:
            logits = body.logits(algebra, p, torch.cat(sensed, 1))
            loss += length * binary_cross_entropy_with_logits(logits, flags[..., rows].flatten(1))
        weights = p["module.hidden.weight"], p["module.output.weight"]
        return torch.sqrt(loss + decay * sum(weight.square().sum() for weight in weights))

    def twin() -> Twin:
        return Twin(job.spec, module.trained())

    epochs = max(5, _UPDATES * _BATCH // len(windows))
    train(
        job,
        module,
        root_loss,
        root_loss,
        rows=len(windows),
        optimizer="adam",
        epochs=epochs,
        best=twin,
        batch=_BATCH,
    )
    return Draft(twin())


fit_cd_lagrange = partial(fit_stepwise, variant="cd-lagrange")
fit_no_touch = partial(fit_stepwise, variant="cd-lagrange-no-touch")
fit_resnet = partial(fit_stepwise, variant="resnet")
fit_resnet_contact = partial(fit_stepwise, variant="resnet-contact")
fit_vin = partial(fit_stepwise, variant="vin")
