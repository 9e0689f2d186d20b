"""NumPyro's NUTS on QR-whitened columns."""

import jax
import numpy as np
import numpyro
import scipy.linalg
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

numpyro.enable_x64()


def model(Q_t: jax.Array, y: jax.Array, to_coefficients: jax.Array, prior_sd: float) -> None:
    anywhere = distributions.ImproperUniform(distributions.constraints.real, (), (len(Q_t),))
    u = numpyro.sample("u", anywhere)
    numpyro.factor("prior", distributions.Normal(0, prior_sd).log_prob(to_coefficients @ u).sum())
    numpyro.sample("y", distributions.Bernoulli(logits=u @ Q_t), obs=y)


def sample(X: np.ndarray, y: np.ndarray, prior_sd: float, warmup: int, draws: int) -> np.ndarray:
    # Orthonormal columns put every posterior sd near 2, so even the first trees are shallow.
    Q, R = scipy.linalg.qr(X, mode="economic")
    to_coefficients = np.linalg.inv(R)
    mcmc = MCMC(NUTS(model), num_warmup=warmup, num_samples=draws, progress_bar=False)
    # XLA's gradient of u @ Q' is over twice as fast as that of Q @ u.
    mcmc.run(jax.random.key(0), jax.numpy.asarray(Q.T), y, to_coefficients, prior_sd)
    return np.asarray(mcmc.get_samples(group_by_chain=True)["u"]) @ to_coefficients.T
