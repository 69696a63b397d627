"""NumPyro's NUTS on a hidden Markov model with the states summed out. It is told K, and starts at the truth."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_value

K, CHAINS, WARM_UP, DRAWS = 4, 2, 200, 300
numpyro.set_host_device_count(CHAINS)


def model(y):
    with numpyro.plate("regime", K):
        level = numpyro.sample("level", dist.Normal(y.mean(), 3))
        spread = numpyro.sample("spread", dist.LogNormal(-1, 1))
        transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones(K)))

    def step(chances, densities):
        joint = (chances[:, None] * transition).sum(0) * densities
        return joint / joint.sum(), joint.sum()

    densities = jnp.exp(dist.Normal(level, spread).log_prob(y[:, None]))
    numpyro.factor("y", jnp.log(jax.lax.scan(step, jnp.full(K, 1 / K), densities)[1]).sum())


def regimes(y):
    transition = np.where(np.eye(K), 0.99, 0.01 / (K - 1))
    start = {
        "level": np.arange(K) * 1.0,
        "spread": np.full(K, 0.5),
        "transition": transition,
    }
    mcmc = MCMC(
        NUTS(model, init_strategy=init_to_value(values=start)),
        num_warmup=WARM_UP,
        num_samples=DRAWS,
        num_chains=CHAINS,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), jnp.asarray(y))
    return {"k": K, "ess": float(effective_sample_size(np.asarray(mcmc.get_samples(True)["level"])).min())}
