"""The networks of Hoshyari and Liu, which see the angles as plain numbers."""

from functools import partial

from neuroenvs.identification.networks.direct import fit_direct

_EPOCHS = 400
_fit = partial(fit_direct, optimizer="lbfgs", epochs=_EPOCHS, activation="tanh")
fit_shallow = partial(_fit, hidden=(72,))
fit_deep = partial(_fit, hidden=(20, 20, 27), skips=True)
