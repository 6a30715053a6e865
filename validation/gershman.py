"""Which choice rule do the people of Gershman (2018), experiment 2, follow? python validation/gershman.py

Each rule is fitted to each person by maximum likelihood, and random-effects selection is run on their BICs. Gershman
found that the hybrid rule wins, with a protected exceedance probability of 0.9999.
"""

from pathlib import Path

import trialwise as tw

PEOPLE = Path(__file__).parents[2] / "shared" / "data" / "people_two_arms.csv"
RULES = ("softmax", "ucb", "thompson", "hybrid")
AS_PUBLISHED = {
    "link": "probit",
    "reward_scale": 1,
    "fixed": {"noise_variance": 10, "prior_variance": 100, "diffusion_variance": 0, "stickiness": 0, "bias": 0},
}


def selection(trials, settings):
    fits = {rule: tw.fit("kalman", trials, method="mle", seed=1, starts=4, rule=rule, **settings) for rule in RULES}
    return tw.compare(fits, method="bic")


if __name__ == "__main__":
    people = tw.read_trials(PEOPLE)
    for title, settings in {"As published": AS_PUBLISHED, "With our defaults": {}}.items():
        table = selection(people, settings)
        print(title, table[["elpd", "frequency", "protected_exceedance"]].to_string(), sep="\n")
        assert table.protected_exceedance.idxmax() == "hybrid"
