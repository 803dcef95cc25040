"""An oracle for target weights: it walks through the dates, so it cannot see a later one."""

from statistics import covariance, fmean, linear_regression, median, pstdev, variance

import pandas as pd

from tests.backtest.ledger import or_median, returns_of, rows_by_date, volatility


def slow_weights(bars, predictions, settings, tranches=1):
    """Dates × symbols. Every member's bar must have a prediction, and no two may tie."""
    probability = predictions.set_index(["date", "symbol"])["probability"].to_dict()
    symbols = sorted(set(bars["symbol"]))
    histories, signals, places = {symbol: [] for symbol in symbols}, {symbol: [] for symbol in symbols}, {}
    common, rows, last_period, decisions = {}, {}, None, []
    ranks = settings.strategy in ("rank", "top_bottom", "long_top")
    for date, today in rows_by_date(bars).items():
        for bar in today:
            histories[bar.symbol] = [*([] if bar.after_gap else histories[bar.symbol]), bar]
        moves = [move for bar in today if bar.member for move in returns_of(histories[bar.symbol][-2:])]
        common[date] = fmean(moves) if moves else None
        last = {symbol: past[-1] for symbol, past in histories.items() if past}
        live = {symbol: bar for symbol, bar in last.items() if bar.member and (date - bar.date).days <= 10}

        raw = {symbol: probability[bar.date, symbol] for symbol, bar in live.items()}
        for symbol in symbols:
            if symbol not in live:
                signals[symbol] = []
            elif live[symbol].date == date:
                rank = (sum(other < raw[symbol] for other in raw.values()) + 0.5) / len(raw) - 0.5
                signals[symbol].append(rank if ranks else raw[symbol] - 0.5)
        if settings.smoothing:
            scores = {symbol: decayed_mean(signals[symbol], settings.smoothing) for symbol in live}
        elif ranks:
            scores = {symbol: sum(other < raw[symbol] for other in raw.values()) for symbol in live}
        else:
            scores = {symbol: raw[symbol] - 0.5 for symbol in live}

        following = date + pd.offsets.BDay()
        periods = {"daily": date, "weekly": following.week, "monthly": following.month, "quarterly": following.quarter}
        period = periods[settings.rebalance]
        row = {bar.symbol: 0.0 for bar in today if not bar.member}
        if period != last_period:
            sizes = sizes_of(histories, live, settings)
            if settings.is_neutral:
                betas = {
                    symbol: beta(histories[symbol], common) if settings.neutral == "beta" else 1 for symbol in live
                }
                weights, places = neutral_book(scores, live, sizes, betas, places, settings)
            elif settings.strategy == "long_top":
                weights, places = long_book(scores, sizes, places, settings)
            else:
                weights = {name: side(scores[name], settings) * sizes[name] / sum(sizes.values()) for name in live}
                weights = capped(weights, settings)
            decisions.append(weights)
            if settings.volatility_target:
                weights = at_the_target(decisions[-tranches:], histories, list(common), settings)
            ordered = [bar.symbol for bar in today] if settings.rebalance == "daily" else symbols
            row = {symbol: weights.get(symbol, 0.0) for symbol in ordered}
        rows[date], last_period = row, period
    return pd.DataFrame(rows.values(), index=list(rows), columns=symbols, dtype=float)


def decayed_mean(values, half_life):
    return round(fmean(values, [0.5 ** (age / half_life) for age in reversed(range(len(values)))]), 12)


def side(edge, settings):
    if settings.strategy == "sized":
        return max(min(edge / 0.05, 1), -1)
    return edge > 0 if settings.strategy == "long_flat" else (edge > settings.band) - (edge < -settings.band)


def long_book(scores, sizes, held, settings):
    k = settings.top_k if settings.top_k >= 1 else max(int(settings.top_k * len(scores)), 1)
    order = sorted(scores, key=scores.get, reverse=True)
    keepers = [symbol for symbol in order[: int(k * (1 + settings.buffer))] if symbol in held]
    picks = (keepers + [symbol for symbol in order if symbol not in keepers])[:k]
    total = sum(sizes[symbol] for symbol in picks)
    return capped({symbol: len(picks) / k * sizes[symbol] / total for symbol in picks}, settings), picks


def at_the_target(decisions, histories, dates, settings):
    """The last decision, scaled by the volatility that the mean of `decisions` had over the last 63 dates."""
    window, latest = dates[1:][-63:], decisions[-1]
    earned = dict.fromkeys(window, 0.0)
    for symbol, history in histories.items():
        weight = fmean(decision.get(symbol, 0) for decision in decisions)
        for bar, move in zip(history[1:], returns_of(history), strict=True):
            if bar.date in earned:
                listed = sum(date > history[0].date for date in window)
                earned[bar.date] += weight * move * (len(window) / listed) ** 0.5
    factor = 1
    if len(window) >= 20:
        a_year = round(365.25 * (len(dates) - 1) / (dates[-1] - dates[0]).days)
        factor = settings.volatility_target / (pstdev(earned.values()) * a_year**0.5 or 1e-12)
    if sizes := [abs(weight) for weight in latest.values() if weight]:
        factor = min(factor, settings.max_leverage / sum(sizes), (settings.max_weight or 99) / max(sizes))
    return {symbol: factor * weight for symbol, weight in latest.items()}


def sizes_of(histories, live, settings):
    sizes = inverse_volatilities(histories, live, settings)
    return {
        name: size * (getattr(live[name], settings.weight_by) if settings.weight_by else 1)
        for name, size in sizes.items()
    }


def inverse_volatilities(histories, live, settings):
    own = {symbol: volatility(histories[symbol]) for symbol in live} if settings.sizing != "equal" else {}
    if not (known := [value for value in own.values() if value is not None]):
        return dict.fromkeys(live, 1)
    return {symbol: 1 / max(value, median(known) / 4) for symbol, value in or_median(own, live).items()}


def beta(history, common):
    market, own = [common[bar.date] for bar in history[1:]], returns_of(history)
    return covariance(market, own) / variance(market) if len(own) >= 20 else 1


def capped(weights, settings):
    cap = settings.max_weight or 1
    return {symbol: max(min(weight, cap), -cap) for symbol, weight in weights.items()}


def neutral_book(scores, live, sizes, betas, held, settings):
    groups = {}
    for symbol, bar in live.items():
        groups.setdefault(bar.sector if settings.neutral == "sector" else "all", []).append(symbol)
    weights, places, gross = {}, {}, 1
    for name, group in groups.items():
        values = [scores[symbol] for symbol in group]
        if settings.strategy == "rank":
            own = [betas[symbol] for symbol in group]
            slope, level = linear_regression(own, values) if len(set(own)) > 1 else (0, fmean(values))
            weights |= {symbol: scores[symbol] - level - slope * betas[symbol] for symbol in group}
            continue
        k = settings.top_k if settings.top_k >= 1 else max(int(settings.top_k * len(group)), 1)
        reach = max(min(int(k * (1 + settings.buffer)), len(group) // 2), k)
        for sign in (1, -1):
            order = sorted(group, key=lambda symbol, sign=sign: -sign * scores[symbol])
            keepers = [symbol for symbol in order[:reach] if symbol in held.get((name, sign), ())]
            places[name, sign] = (keepers + [symbol for symbol in order if symbol not in keepers])[:k]
        weights |= {symbol: (symbol in places[name, 1]) - (symbol in places[name, -1]) for symbol in group}
        gross = sum(map(abs, weights.values())) / (2 * k) if name == "all" else 1

    def balanced(weights):
        for group in groups.values():
            exposure = {symbol: weights[symbol] * betas[symbol] for symbol in group}
            long, short = (sum(max(sign * value, 0) for value in exposure.values()) for sign in (1, -1))
            for symbol, value in exposure.items():
                weights[symbol] *= min(long, short) / (long if value > 0 else short) if value else 1
        return weights

    weights = balanced({symbol: weight * sizes[symbol] for symbol, weight in weights.items()})
    total = sum(map(abs, weights.values())) or 1
    return balanced(capped({symbol: gross * weight / total for symbol, weight in weights.items()}, settings)), places
