"""Where a backtest's return came from: the market, the styles that its positions lean on, and the rest."""

import numpy as np
import pandas as pd

from nextbar.backtest.account import Book
from nextbar.backtest.factor_returns import least_squares
from nextbar.backtest.market import Market
from nextbar.backtest.order_plan import OrderPlan
from nextbar.backtest.results import Attribution
from nextbar.features.style_regression import REST, centred, date_blocks, regressors, split, sums_of_products
from nextbar.features.styles import MARKET
from nextbar.output.threads import map_in_threads


def attribute(market: Market, plan: OrderPlan, book: Book) -> Attribution:
    """Split each date's return over cash by what the book held.

    The market's part is the mean net exposure × the symbols' mean return, so that timing the market counts in the
    rest. A style's part is the return of that part of the positions which a regression on the styles explains. The
    styles are those of the close before. The rest is what remains, and bears every cost.
    """
    grid, timeline = book.grid, book.grid.timeline
    styles = market.style_values if len(grid.symbols) > 1 else None
    terms, first = styles.terms if styles else (), market.grid.dates.get_loc(grid.dates[0])
    rows = market.style_rows(styles)[first:] if styles and terms else None
    per_equity = book.per_prior_equity(np.ones(len(grid.dates)))[1:, None]

    def measure(before: slice) -> tuple[np.ndarray, ...]:
        """By date: the sums of products, the number of symbols, the net exposure and the symbols' mean return."""
        now = slice(before.start + 1, before.stop + 1)
        # Orders fill at the open, so the night and the session are earned by different positions.
        at_night = book.held[before] * per_equity[before]
        in_session = at_night * grid.overnight[now] + book.traded[now] * grid.at_open[now] * per_equity[before]
        present = plan.listed[before] | (at_night != 0) | (in_session != 0)
        x = regressors(terms, styles.at(rows[before]), present) if styles and rows is not None else []
        legs, count = (at_night, grid.overnight[now], in_session, grid.session[now]), present.sum(axis=1)
        mean = ((grid.overnight[now] * grid.session[now] - 1) * present).sum(axis=1) / np.maximum(count, 1)
        return sums_of_products([*x, *(centred(leg, present) for leg in legs)]), count, at_night.sum(axis=1), mean

    blocks = map_in_threads(measure, date_blocks(len(grid.dates) - 1, len(grid.symbols), terms), rows=book.held.size)
    products, symbols, nets, means = map(np.concatenate, zip(*blocks, strict=True))
    net = float(nets.mean())
    night, session = split(products, symbols, terms, -4, -3), split(products, symbols, terms, -2, -1)

    from_market = net * (means - book.cash_return[1:])
    explained = np.column_stack([from_market, (night.payoffs + session.payoffs)[:, :-1]])
    parts = np.column_stack([explained, book.excess_returns[1:] - explained.sum(axis=1)]) * plan.periods_per_year
    lags = timeline.block_length(plan.horizon)
    table = pd.concat([least_squares(part, np.ones((len(part), 1)), lags) for part in parts.T], ignore_index=True)
    table = table.rename(columns={"estimate": "return"})
    # Σ weight × z, where z is the style's rank in standard deviations, is √n × the length of that part of the weights.
    table.insert(0, "exposure", [net, *(night.lengths * np.sqrt(symbols)[:, None]).mean(axis=0)])
    table.insert(0, "style", [MARKET, *(term.name for term in terms), REST])
    table["share"] = table["return"] / (table["return"].sum() or np.nan)
    return Attribution(table.drop(columns="statistic"), styles.notes if styles else ())
