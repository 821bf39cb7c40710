"""What a failure looks like, in plain sentences."""

from collections.abc import Iterator, Sequence
from math import floor, log, log10, pi

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._validation.claims.comparisons import Compared

_MOST_QUANTITIES = 5
_CONSTANTS = {"log 2": log(2), "½ log 2": log(2) / 2, "log π": log(pi), "½ log π": log(pi) / 2}


def name_of(row: Compared) -> str:
    """Return a phrase such as "the 2.5% quantile of rate"."""
    if row.statistic == "quantile":
        return f"the {row.detail} quantile of {row.quantity}"
    if row.statistic == "probability" and row.detail:
        return f"the probability of {row.quantity} being {row.detail}"
    if row.statistic == "correlation" and row.detail:
        return f"the correlation {row.detail}"
    if row.quantity == "log_density" and row.statistic == "density":
        return row.quantity
    return f"the {row.statistic} of {row.quantity}"


def amount(statistic: str, gap: float) -> str:
    """Return the size of a gap with its unit."""
    if statistic == "sd":
        return f"{100 * abs(gap):.2g}%" if abs(gap) < 0.995 else f"{abs(gap):,.0%}"
    size = f"{abs(gap):,.0f}" if 10 <= abs(gap) < 1e6 else f"{abs(gap):.2g}"
    return f"{size} sd" if statistic in ("mean", "quantile") else size


def explain(
    failures: Sequence[Compared], everything: Sequence[Compared], *, exact: bool
) -> Iterator[str]:
    """Yield a finding for each of the worst quantities: where, how much, and what kind of error."""
    ranked = sorted(failures, key=lambda row: -abs(row.z) if row.limit is None else -float("inf"))
    curve = [row for row in ranked if row.on_curve]
    if curve:
        yield _of_curve(curve[0], [r for r in everything if r.on_curve and not r.obstacle], exact)
    ranked = [row for row in ranked if not row.on_curve]
    quantities = list(dict.fromkeys(row.quantity for row in ranked))
    for quantity in quantities[:_MOST_QUANTITIES]:
        failed = [row for row in ranked if row.quantity == quantity]
        if failed[0].statistic == "log evidence":
            # The gap of an approximation is no forgotten constant.
            yield f"{_gap(failed[0])} {_constant(failed[0])}" if exact else _gap(failed[0])
            continue
        rows = [row for row in everything if row.quantity == quantity and not row.obstacle]
        moments = [row for row in failed if row.statistic in ("mean", "sd")]
        yield f"{_gap((moments or failed)[0])} {_kind(rows, failed)}".strip()
    if len(quantities) > _MOST_QUANTITIES:
        yield f"{len(quantities) - _MOST_QUANTITIES} more quantities fail too."


def describe_residuals(
    labels: Sequence[str], columns: Floats, residuals: Floats, typical: bool, *, own: bool
) -> str:
    """Name the element that the identity's residuals follow most closely, and say how.

    To first order, residuals of −δu mean that the claim is shifted by δ sds, and −εu² that it is
    too wide by the share ε, where u is the element standardised over ``typical`` points. These
    are the claim's ``own`` draws or else the posterior's, which matters once ε is not small.
    """
    if len(residuals) < 10 or not residuals.std():
        return ""
    fits = []
    for label, column in zip(labels, columns.T, strict=True):
        if np.ptp(column):
            u = (column - column.mean()) / column.std()
            terms = np.column_stack([np.ones_like(u), u, u**2 - 1 - np.mean(u**3) * u])
            solution = np.linalg.lstsq(terms, residuals)[0]
            fits.append(((residuals - terms @ solution).var(), label, -solution[1], -solution[2]))
    if not fits:
        return ""
    unexplained, label, shift, stretch = min(fits)
    if unexplained > 0.8 * residuals.var():
        return "No one variable accounts for it: look at a factor or a correlation that they share."
    if not typical:
        return f"It varies most with {label}."
    small = residuals.std() < 1
    if abs(shift) > np.sqrt(2) * abs(stretch):
        size = f"about {abs(shift):.2g} sd " if small else ""
        return f"It looks like a shift: {label} is {size}too {'high' if shift > 0 else 'low'}."
    # The other distribution's precision, relative to that of the points. Near zero it is noise.
    precision = 1 + 2 * stretch if own else 1 - 2 * stretch
    size = ""
    if small and precision > 0.5:
        size = f"about {100 * abs(precision ** (0.5 if own else -0.5) - 1):.2g}% "
    side = "wide" if stretch > 0 else "narrow"
    return f"It looks like a scale factor: the distribution of {label} is {size}too {side}."


def _of_curve(worst: Compared, rows: Sequence[Compared], exact: bool) -> str:
    """Tell a constant missing from a marginal likelihood from an error that varies."""
    gaps = [row.gap for row in rows]
    if np.ptp(gaps) <= 2 * max(row.limit or 3 * row.mcse for row in rows):
        same = f"The gap is the same at all {len(rows)} settings tried."
        return f"{_gap(worst)} {same} {_constant(worst) * exact}".rstrip()
    return (
        f"{_gap(worst)} Over the {len(rows)} settings tried the gap runs from {min(gaps):+.2g} to "
        f"{max(gaps):+.2g}, so a term that depends on the hyperparameters is wrong."
    )


def _gap(row: Compared) -> str:
    difference = abs(row.claimed - row.estimate)
    largest = max(abs(row.claimed), abs(row.estimate))
    digits = (
        min(15, max(4, 2 + floor(log10(largest / difference)) + 1))
        if 0 < difference < np.inf
        else 4
    )
    errors = "over 1,000" if abs(row.z) > 1000 else f"{abs(row.z):.1f}"
    how = "the density identity" if row.limit else f"{errors} standard errors"
    name = name_of(row)
    return (
        f"{name[0].upper()}{name[1:]} is claimed to be {row.claimed:.{digits}g}, but PyMC gives "
        f"{row.estimate:.{digits}g}: too {'high' if row.gap > 0 else 'low'} by "
        f"{amount(row.statistic, row.gap)} ({how})."
    )


def _constant(row: Compared) -> str:
    gap, noise = abs(row.gap), (row.limit or 3 * row.mcse) + row.rounding
    half = log(2 * pi) / 2
    multiple = max(1, round(min(gap, 1e9) / half))
    known = _CONSTANTS | {f"{multiple}/2 × log 2π": multiple * half}
    matches = [name for name, value in known.items() if abs(gap - value) < noise < 0.02]
    if matches:
        return f"It looks like a constant: {matches[0]}."
    if any(row.claimed == round(row.estimate, places) for places in (0, 1)):
        return "It may be a constant that was rounded: give at least two decimals."
    return "It looks like a constant."


def _kind(rows: Sequence[Compared], failed: Sequence[Compared]) -> str:
    """Tell a shift from a scale factor, by the moments or else by the quantiles."""
    moment = {row.statistic: row for row in rows if row.statistic in ("mean", "sd")}
    quantiles = sorted((r for r in rows if r.statistic == "quantile"), key=lambda r: r.estimate)
    centre = moment.get("mean") or (quantiles[len(quantiles) // 2] if quantiles else None)
    ratio, noise = 1.0, 0.0
    if "sd" in moment and moment["sd"].estimate:
        sd = moment["sd"]
        ratio, noise = sd.claimed / sd.estimate, sd.mcse / sd.estimate
    elif len(quantiles) > 1 and quantiles[-1].estimate > quantiles[0].estimate:
        low, high = quantiles[len(quantiles) // 4], quantiles[-1 - len(quantiles) // 4]
        width = high.estimate - low.estimate
        if width:
            ratio, noise = (high.claimed - low.claimed) / width, (high.mcse + low.mcse) / width
    shifted = centre is not None and (abs(centre.z) > 3 or centre in failed)
    scaled = abs(ratio - 1) > 3 * noise * max(1, ratio) or moment.get("sd") in failed

    if centre is not None and shifted:
        shift = f"a shift of {centre.claimed - centre.estimate:+.3g}"
        if not scaled:
            return f"It looks like {shift}."
        if centre.estimate and abs(centre.claimed / centre.estimate - ratio) < 4 * noise * ratio:
            factor = centre.claimed / centre.estimate
            return f"It looks like a scale factor of {factor:.3g} on the variable itself."
        return f"It looks like {shift} together with a scale factor of {ratio:.3g} on the spread."
    if scaled:
        return f"It looks like a scale factor of {ratio:.3g} on the spread."
    if centre is not None and noise:
        return "The centre and the spread fit, so it looks like the shape or the tails."
    return ""
