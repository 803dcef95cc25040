"""Least-squares regressions, within each date, of scores or positions on the symbols' styles.

On a date, y = X b + e, where y holds the scores and X the styles. So the payoff y·r against returns r is a part for
each style, b_k × (X_k·r), plus the rest, e·r. All of these follow from the date's matrix of sums of products, which is
small. Callers therefore pass a block of dates at a time, and the memory needed does not grow with the market.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import eval_legendre

from nextbar.features.ranking import ranks_by_line

REST = "rest"
SYMBOLS_A_REGRESSOR = 3  # With fewer, a date's own regression would explain most of any scores by chance.
_CELLS_AT_ONCE = 2_000_000  # dates × symbols × columns
_DATES_AT_ONCE = 512
_COLLINEAR = 1e-10  # A direction with less than this share of the largest variance is rounding error.


@dataclass(frozen=True)
class Term:
    """A style as it enters the regression: a polynomial in its rank, or a column for each of its categories."""

    name: str
    powers: int = 1
    categories: int = 0

    @property
    def width(self) -> int:
        return self.categories or self.powers

    @property
    def regressors(self) -> int:
        """The columns of centred categories sum to zero, so one of them is spare."""
        return self.categories - 1 if self.categories else self.powers


def date_blocks(dates: int, symbols: int, terms: Sequence[Term]) -> Iterator[slice]:
    """Runs of dates that are short enough to hold with a column for each regressor."""
    step = max(_CELLS_AT_ONCE // (max(symbols, 1) * (sum(term.width for term in terms) + 4)), 1)
    return (slice(start, min(start + step, dates)) for start in range(0, dates, step))


def centred(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Dates × symbols, less each date's mean over the cells that are `present` and not NaN. Other cells are 0."""
    known = present & ~np.isnan(values)
    values = np.where(known, values, 0.0)
    return (values - values.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)) * known


def scaled_ranks(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each date's ranks among the `present` cells, between −1 and 1. Ties share a rank, and a missing value gets 0."""
    known = present & ~np.isnan(values)
    count = np.maximum(known.sum(axis=1, keepdims=True), 1)
    return np.where(known, (2 * ranks_by_line(np.where(known, values, np.nan)) - count - 1) / count, 0)


def regressors(terms: Sequence[Term], styles: Sequence[np.ndarray], present: np.ndarray) -> list[np.ndarray]:
    """The columns of X, each as dates × symbols with a mean of 0 on each date. `styles` has a grid for each term."""
    columns = []
    for term, values in zip(terms, styles, strict=True):
        if term.categories:
            columns += [centred(values == category, present) for category in range(term.categories)]
        else:
            # Legendre's polynomials are uncorrelated over even ranks, so the first slope keeps its plain meaning.
            ranks = scaled_ranks(values, present)
            columns += [ranks, *(centred(eval_legendre(power, ranks), present) for power in range(2, term.powers + 1))]
    return columns


def sums_of_products(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Z'Z on each date, as dates × columns × columns."""
    stacked = np.stack(columns, axis=1)
    return stacked @ stacked.transpose(0, 2, 1)


def _slopes(xx: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """b = (X'X)⁺ X'y on each date. The pseudo-inverse gives no slope to a style that is missing on that date."""
    slopes = np.zeros_like(xy)
    for start in range(0, len(xy) if xy.size else 0, _DATES_AT_ONCE):
        part = slice(start, start + _DATES_AT_ONCE)
        slopes[part] = (np.linalg.pinv(xx[part], _COLLINEAR, hermitian=True) @ xy[part, :, None])[..., 0]
    return slopes


def residuals(columns: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """What is left of `values` after each date's own regression on `columns`. No date uses another date's data."""
    sums = sums_of_products([*columns, values])
    slopes = _slopes(sums[:, :-1, :-1], sums[:, :-1, -1])
    left = values - sum(slopes[:, [number]] * column for number, column in enumerate(columns))
    # Where the columns explain everything, rounding errors would otherwise be scaled up to a whole book.
    return left * ((left**2).sum(axis=1) > _COLLINEAR * sums[:, -1, -1])[:, None]


@dataclass(frozen=True, eq=False)
class Parts:
    """y split by style. Each array is dates × parts: a part for each term, and last the rest."""

    payoffs: np.ndarray  # the part · r; on each date they sum to y·r
    lengths: np.ndarray  # √Σ part². For a numeric style, that of its straight line, with the sign of the slope


def split(sums: np.ndarray, symbols: np.ndarray, terms: Sequence[Term], y: int, r: int) -> Parts:
    """Regress the column `y` of `sums_of_products` on its first columns, which are the `terms`' regressors.

    `r` is the column of returns, and `symbols` counts them on each date. The dates that have too few symbols share one
    regression, pooled over all of them.
    """
    x = slice(sum(term.width for term in terms))
    xx, xy, xr = sums[:, x, x], sums[:, x, y], sums[:, x, r]
    slopes, thin = _slopes(xx, xy), symbols < SYMBOLS_A_REGRESSOR * sum(term.regressors for term in terms)
    slopes[thin] = _slopes(xx[thin].sum(axis=0)[None], xy[thin].sum(axis=0)[None])

    def squared_length(columns: slice) -> np.ndarray:
        return np.einsum("di,dij,dj->d", slopes[:, columns], xx[:, columns, columns], slopes[:, columns]).clip(0)

    payoffs, lengths, first = [], [], 0
    for term in terms:
        own = slice(first, first + term.width)
        payoffs.append((slopes[:, own] * xr[:, own]).sum(axis=1))
        lengths.append(
            np.sqrt(squared_length(own)) if term.categories else slopes[:, first] * xx[:, first, first] ** 0.5
        )
        first = own.stop
    left = sums[:, y, y] - 2 * (slopes * xy).sum(axis=1) + squared_length(x)
    is_left = left > _COLLINEAR * sums[:, y, y]
    payoffs.append((sums[:, y, r] - (slopes * xr).sum(axis=1)) * is_left)
    lengths.append(np.sqrt(np.where(is_left, left, 0)))
    return Parts(np.column_stack(payoffs), np.column_stack(lengths))
