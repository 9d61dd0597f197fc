"""Whether the diagnosis's p-values and intervals mean what they say. No generator uses fedskew."""

import warnings
from collections import Counter
from functools import partial
from itertools import product
from multiprocessing import Pool

import numpy as np
import outcomes
import pandas as pd
import real
from common import table, verdict
from scipy.special import expit
from trials import chosen, command_line, diagnose, draws, failure

TESTS = ("P(y)", "P(x)", "P(x|y)", "base rate", "slopes")
OUTCOMES = {"log odds": "binary", "log hazard ratio": "time", "difference": "numeric"}


def federation(outcome, sizes, rng, bias=0.0, shift=0.0, follow_up=3.0):
    """The arguments of `fs.diagnose`. `bias`, `shift` and `follow_up` are one number, or one a client."""
    client = np.repeat(np.arange(len(sizes)), sizes)
    bias, shift, follow_up = (np.broadcast_to(each, len(sizes))[client] for each in (bias, shift, follow_up))
    rows = len(client)
    x = pd.DataFrame(rng.standard_normal((rows, 3)) + np.outer(shift, [1, 0, 0.5])).add_prefix("x")
    x["group"] = rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2])
    signal = (0.8 * x.x0 - 0.5 * x.x1 + 0.4 * (x.group == "b")).to_numpy() + bias
    if outcome == "numeric":
        return {"x": x, "y": signal + rng.standard_normal(rows), "client": client}
    if outcome == "time":
        event, end = rng.weibull(1.3, rows) * np.exp(-signal / 1.3), follow_up * rng.uniform(0.2, 1, rows)
        x["time"] = np.minimum(event, end)
        return {"x": x, "y": (event <= end) * 1, "client": client, "time": "time"}
    chance = expit(signal - {"binary": 0.5, "rare": 4.45}[outcome])
    return {"x": x, "y": (rng.random(rows) < chance) * 1, "client": client}


def subjects(rng):
    x, y, client, subject = outcomes.repeated(False, 4, 5, rng, subjects=250)
    return {"x": x, "y": y, "client": client, "subject": subject}


NULLS = {
    "equal sizes": partial(federation, "binary", [150] * 5),
    "sizes from 5 to 2,000": partial(federation, "binary", [5, 15, 50, 200, 2000]),
    "rare outcomes, 2%": partial(federation, "rare", [400] * 5),
    "subjects": subjects,
    "a numeric label": partial(federation, "numeric", [150] * 5),
    "time": partial(federation, "time", [150] * 5),
}


def guarded(trial, *arguments):
    try:
        return trial(*arguments), None
    except Exception as error:
        return None, failure(error)


def repeat(pool, options, trial, *arguments):
    """The values of the runs that ended, and an account of the others."""
    found = pool.starmap(guarded, [(trial, *arguments, options.seed + n) for n in range(options.runs)])
    errors = Counter(error for _, error in found if error)
    return [value for value, error in found if not error], "; ".join(f"{n} x {e}" for e, n in errors.items())


def null_trial(name, seed):
    tests = diagnose(**NULLS[name](draws(name, seed)), seed=seed).tests
    return [tests[q].p_value if q in tests else tests["P(y|x)"].parts.get(q) for q in TESTS]


def rejections(pool, options):
    rows = []
    for name in chosen(NULLS, options.only):
        found, raised = repeat(pool, options, null_trial, name)
        cells, met = [], not raised
        for values in np.array(found, float).reshape(-1, len(TESTS)).T:
            given = values[~np.isnan(values)]
            rate = np.mean(given <= 0.05) if len(given) else np.nan
            met &= rate <= 0.07
            cells.append(f"{rate:.1%}" + (f" of {len(given):,}" if len(given) < options.runs else ""))
        rows.append([name, *cells, verdict(met), raised])
    head = ["case", *(q.replace("|", "\\|") for q in TESTS), "at most 7%", "exceptions"]
    table(f"Where nothing differs: p <= 0.05 in {options.runs:,} runs", head, rows)


def coverage_trial(outcome, shifted, seed):
    """For each client: the planted bias, the estimate, and the interval's ends."""
    rng = draws(outcome, shifted, seed)
    bias, shift = rng.normal(0, 0.4, 5), shifted * rng.permutation(np.linspace(-0.75, 0.75, 5))
    data = federation(outcome, [150, 200, 250, 300, 400], rng, bias, shift, rng.uniform(1, 4, 5))
    return [
        [bias[row["client"]] - bias.mean(), row["bias"], *(row["bias_interval"] or (None, None))]
        for row in diagnose(**data, seed=seed).by_client
    ]


def coverage(pool, options):
    cases = {
        f"{scale}, {'shifted' if shifted else 'the same'} features": (OUTCOMES[scale], shifted)
        for scale, shifted in product(OUTCOMES, (False, True))
    }
    rows = []
    for name in chosen(cases, options.only):
        found, raised = repeat(pool, options, coverage_trial, *cases[name])
        if not found:
            rows.append([name, "", "", "", "", verdict(False), raised])
            continue
        truth, bias, low, high = np.array(found, float).reshape(-1, 4).T
        covered, given = np.mean((low <= truth) & (truth <= high)), ~np.isnan(low)
        slope = bias[given] @ truth[given] / (truth[given] @ truth[given])
        figures = (
            f"{covered:.1%}",
            f"{np.mean(~given):.1%}",
            f"{np.nanmedian(high - low):.2f}",
            f"{slope:.2f}",
        )
        rows.append([name, *figures, verdict(0.92 <= covered <= 0.98 and not raised), raised])
    head = ["planted", "covered", "no interval", "median width", "estimate over truth", "92% to 98%"]
    table(f"`bias_interval` at 5 clients, in {options.runs:,} runs", [*head, "exceptions"], rows)


def covariates(x, y, sites):
    """Linear terms and flags for gaps, but none that is rare, has one outcome, or follows from others."""
    numbers = x.select_dtypes("number")
    parts = [numbers.fillna(numbers.median()), numbers.isna()]
    parts += [pd.get_dummies(x[name], dummy_na=True) for name in x if name not in numbers]
    basis, kept = sites / np.linalg.norm(sites, axis=0), []
    for column in np.hstack([part.to_numpy(float) for part in parts]).T:
        unusual = column != np.median(column)
        if unusual.sum() >= 5 and np.ptp(y[unusual]):
            scaled = (column - column.mean()) / column.std()
            rest = scaled - basis @ (basis.T @ scaled)
            if rest.std() > 1e-4:
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
                kept.append(scaled)
    return np.column_stack(kept)


def site_terms(x, y, client, among, subject=None, time=None):
    """statsmodels' site terms and errors. They sum to zero over those of `among` that can be estimated."""
    import statsmodels.api as sm

    numeric, means = len(np.unique(y)) > 2, pd.Series(y).groupby(client).mean()
    names = [k for k in among if numeric or (means[k] > 0 and (time or means[k] < 1))]
    rows = np.isin(client, names)
    x, y, client = x[rows], y[rows], client[rows]
    sites = (client[:, None] == np.array(names)) * 1.0
    coding = np.vstack([np.eye(len(names) - 1), -np.ones(len(names) - 1)])
    design = np.hstack(
        [sites @ coding, covariates(x.drop(columns=[*filter(None, (subject, time))]), y, sites)]
    )
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(x[subject])[0]}} if subject else {}
    with warnings.catch_warnings(action="ignore"):
        if time:
            fit = sm.PHReg(x[time].to_numpy(float), design, y).fit()
        else:
            design = np.column_stack([design, np.ones(len(y))])
            fit = (sm.OLS(y, design) if numeric else sm.GLM(y, design, sm.families.Binomial())).fit(**errors)
    own = slice(len(names) - 1)
    terms = pd.Series(coding @ fit.params[own], names)
    # Log odds this far out are infinite: the features and the site together separate the outcomes.
    finite = (terms - terms.median()).abs() < 10
    if not (numeric or finite.all()):
        return site_terms(x, y, client, list(terms.index[finite]), subject, time)
    variance = np.diag(coding @ fit.cov_params()[own, own] @ coding.T)
    return pd.DataFrame({"term": terms, "error": np.sqrt(variance)})


def beside_statsmodels(source, seed):
    """Each site's term and its error, with `bias` centred over the same sites."""
    each = real.FEDERATIONS.get(source)
    (x, y, client), roles = (each.load(), each.roles()) if each else (real.breast_cancer(), {"time": "time"})
    found = diagnose(x, y, client, seed, numeric=len(np.unique(y)) > 2, **roles)
    ours = pd.DataFrame(found.by_client).set_index("client")[["rows", "bias"]].dropna()
    both = site_terms(x, y, client, list(ours.index), **roles).join(ours)
    both["bias"] -= both.bias.mean()
    return both.assign(apart=(both.bias - both.term) / both.error), len(set(client)), found.bias_spread


def regressions(pool, options):
    sources = chosen([*real.FEDERATIONS, "survival rotterdam and gbsg"], options.only)
    found = pool.starmap(guarded, [(beside_statsmodels, source, options.seed) for source in sources])
    rows, far = [], []
    for source, (value, raised) in zip(sources, found, strict=True):
        if raised:
            rows.append([source, "", "", "", "", "", raised])
            continue
        both, clients, spread = value
        apart = both.apart.abs()
        figures = f"{apart.median():.2f}", f"{apart.max():.2f}", (apart > 1).sum()
        rows.append(
            [source, f"{len(both)} of {clients}", *figures, "" if spread is None else f"{spread:.3g}", ""]
        )
        far += [
            [
                source,
                site.Index,
                site.rows,
                *(f"{v:.3g}" for v in (site.bias, site.term, site.error, site.apart)),
            ]
            for site in both[apart > 1].itertuples()
        ]
    head = ["data", "sites compared", "median", "largest", "over 1", "`bias_spread`", "exceptions"]
    table("`bias` against statsmodels' site terms, in standard errors", head, rows)
    head = ["data", "site", "rows", "`bias`", "statsmodels", "its standard error", "errors apart"]
    table("Sites further apart than one standard error", head, far)


PARTS = {part.__name__: part for part in (rejections, coverage, regressions)}

if __name__ == "__main__":
    parser = command_line(__doc__, PARTS)
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    with Pool(arguments.processes) as workers:
        for part in arguments.parts:
            PARTS[part](workers, arguments)
