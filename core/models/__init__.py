"""The registry of models, by public name. The first is the default."""

from volvane.core.models import ensemble, garch, heston, latent_drift, stochastic_leverage
from volvane.core.models.model import Model

MODELS: dict[str, Model] = {
    "bates": heston.BATES,
    "heston": heston.HESTON,
    "garch": garch.GARCH,
    "score_driven": ensemble.SCORE_DRIVEN,
    "ensemble": ensemble.ENSEMBLE,
    "stochastic_leverage": stochastic_leverage.LEVERAGE,
    "latent_drift": latent_drift.LATENT_DRIFT,
}
