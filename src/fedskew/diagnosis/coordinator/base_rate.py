"""Do the sites' labels run higher or lower than their features explain?"""

import numpy as np
from scipy.special import chdtrc

from fedskew.core.types import Array, Mask
from fedskew.diagnosis.coordinator.compare import Comparison, Contrast, overall
from fedskew.diagnosis.coordinator.ridge import FREE_BIAS, Sites, solve

# Where P(x) differs, the curve's errors pass for an effect. These shares of what the curve leaves unexplained
# are put down to them: in all, and at one site.
ALLOWANCE, SITE_ALLOWANCE = 0.009, 0.06


class BaseRates:
    """A bias for each site, fitted together with one flexible curve. `residuals` are the shared model's.

    `slack` is what withheld labels may add to each site's chi-square.
    """

    def __init__(
        self, sites: Sites, penalty: Array, residuals: Contrast, shifted: bool, slack: Array | int = 0
    ) -> None:
        self._sites, self._shifted = sites, shifted
        # A curve that is held back would leave its part to the biases.
        self._penalty = np.minimum(penalty / 10, sites.penalty(1, 1))
        pairs, rows = residuals.pairs, sites.rows
        usual = max(float(pairs * rows @ residuals.noise / max(pairs.sum(), 1e-12)), 1e-12)
        # Each site's variance of a sum of residuals, over its rows.
        self._noise = np.where(sites.subjects > 20, np.maximum(rows * residuals.noise, usual / 2), usual)
        self._noise /= max(
            1 - solve(sites.moments(sites.everyone), penalty).freedom / sites.subjects.sum(), 0.2
        )
        self._usual = float(self._noise.mean())
        self._dimensions = max(sites.label_dimensions, 1)
        self._slack = slack * np.maximum(self._noise, self._usual) / self._dimensions

    def __call__(self, among: Mask) -> Comparison:
        """Compare the sites."""
        sites, variance, count = self._sites, self._sites.label_variance, int(among.sum())
        shared, free = (
            solve(sites.moments(among), self._penalty),
            solve(sites.moments(among, FREE_BIAS), self._penalty),
        )
        noise, whole = self._noise[among], sites.rows[among].sum() * variance
        chance = max(float(noise.mean()) * (count - 1), 1e-12)
        freedom = self._dimensions * max(count - 1, 1) * noise.mean() ** 2 / np.square(noise).mean()
        saved = shared.penalised - free.penalised - self._slack[among].sum()
        p_value = float(
            chdtrc(freedom, max(saved - self._shifted * ALLOWANCE * free.squares, 0) / chance * freedom)
        )
        sums = sites.gram[:, 0]
        # The more a site's features give it away, the less its residuals can tell.
        leverage = np.sum(sums @ shared.covariance * sums, axis=1) / sites.rows
        excess = np.square(sites.cross[:, 0] - sums @ shared.coefficients).sum(axis=1) / sites.rows
        telling = np.where(among, np.maximum(1 - leverage, 0.02), 1 / (1 + leverage))
        excess *= np.where(among, 1 / telling, telling)
        excess -= self._slack
        own, left = np.maximum(self._noise, self._usual), free.squares / sites.rows[among].sum()
        beyond = np.maximum(excess - self._shifted * SITE_ALLOWANCE * sites.rows * left, 0)
        site_p = chdtrc(self._dimensions, beyond / own * self._dimensions)
        between = max(saved - chance, 0)
        return Comparison(
            overall(p_value, site_p, among),
            min(between / whole, 1),
            float(np.sqrt((2 * chance + 4 * between) * chance / freedom) / whole),
            site_p,
            np.maximum(excess - own, 0) / (sites.rows * telling * variance),
        )
