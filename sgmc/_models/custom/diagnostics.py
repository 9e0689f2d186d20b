"""What the draws show of the caller's own density."""

import numpy as np

from sgmc._results.diagnostics.checks import HasOwnChecks
from sgmc._results.diagnostics.prior import Influence, overruled_warning, some_draws
from sgmc._results.result import Result

from .posterior import Posterior


class HasUnknownSupport(HasOwnChecks):
    """The caller's density may be zero in places that its bounds allow."""

    def check_support(self, result: Result) -> str | None:
        if not self.has_log_density:
            return None
        x = result.spaced(int(np.clip(1e8 / self.work(None), 8, 400))).reshape(-1, self.dim)
        with result.opened() as backend:
            share = 1 - np.isfinite(backend.density.log_density(x)).mean()
        if not share:
            return None
        return (
            f"{share:.1%} of the draws lie where log_density is -inf or NaN, which a sampler with "
            "no Metropolis test never looks at. Declare the limits with bounds, or use HMC."
        )


@np.errstate(all="ignore")
def check_prior(model: Posterior, result: Result) -> list[str]:
    """A prior's pull is the posterior covariance times its gradient, in posterior sds.

    The caller's likelihood may have any shape, so only the draws are used, and only coordinates
    that lie far out in their priors are blamed.
    """
    x = model.constrain(some_draws(result))
    gradient, far = np.zeros(model.dim), np.zeros(model.dim, bool)
    for at, density in model.prior.terms:
        gradient[at] = density.gradient(x[..., at]).mean(axis=(0, 1))
        scale = 1 / density.inverse_scale if density.sds is None else density.sds
        far[at] = np.abs(x[..., at].mean(axis=(0, 1)) - density.loc) > 3 * scale
    moves = (x - x.mean(axis=1, keepdims=True)).reshape(-1, model.dim)
    shift = np.abs(moves.T @ (moves @ gradient)) / len(moves) / moves.std(axis=0)
    influence = Influence(np.where(far, shift, 0), np.full(model.dim, 0.25))
    return overruled_warning(model.names, influence.overruled())
