"""SMC on chains: the exact evidence of a Markov chain, and one labelling of a hidden model's states."""

import numpy as np
import pandas as pd
from scipy.special import gammaln

import trialwise as tw

if __name__ == "__main__":
    symbols = np.random.default_rng(0).choice(3, 60, p=[0.6, 0.3, 0.1])
    counts = pd.crosstab(symbols[:-1], symbols[1:]).to_numpy()
    chain = tw.model("markov", fixed={"initial": [1 / 3] * 3}, dirichlet={"transition": 2})
    found = tw.fit(chain, pd.DataFrame({"y": symbols}), method="smc", seed=1).log_evidence
    exact = (gammaln(counts + 2).sum(axis=1) - gammaln(counts.sum(axis=1) + 6) + gammaln(6)).sum() - np.log(3)
    print(f"log evidence {found:.2f}, exactly {exact:.2f}")
    assert abs(found - exact) < 0.3

    # Its particles start from the prior, so they settle on both labellings.
    model = tw.model("hmm", emission="poisson", observed="y")
    table = model.simulate(150, seed=0, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], rate=[2, 12])
    fit = tw.fit(model, table, method="smc", seed=1)
    print(fit)
    assert fit.idata.posterior["rate[0]"].max() < 4 < 9 < fit.idata.posterior["rate[1]"].min()
