"""How often the verdict claims skill on simulated markets: python -m benchmarks.verdict [--markets N] [--default]"""

import argparse
import re

from nextbar.pipeline.plan import Plan
from nextbar.pipeline.selfcheck import claim_rate, strength_for
from nextbar.study.settings import Study

# title: (study settings, symbols, kind of market, AUC of the planted rule)
MARKETS = {
    "No edge, one symbol": ({}, 1, "none", 0.5),
    "No edge, a correlated panel": ({}, 10, "none", 0.5),
    "No edge, a 5-day label": ({"horizon": 5}, 10, "none", 0.5),
    "No edge; the up rate shifts and features trend": ({}, 10, "shifting", 0.5),
    "No edge; calm symbols always rise more often": ({}, 10, "uneven", 0.5),
    "An edge only in the overnight gap": ({}, 10, "overnight", 0.6),
    "A linear rule worth AUC 0.52": ({}, 10, "linear", 0.52),
    "A linear rule worth AUC 0.526": ({}, 10, "linear", 0.526),
    "A nonlinear rule worth AUC 0.53": ({}, 10, "nonlinear", 0.53),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=200)
    parser.add_argument("--default", action="store_true", help="the default study, tuned, in place of three models")
    parser.add_argument("--only", default="", help="rows whose title matches this pattern")
    options = parser.parse_args()
    models = {} if options.default else {"models": "naive_bayes,logistic,decision_tree", "tune": False}
    print("| Market | Markets | Skill claimed | 95% interval | AUC reached |\n|---|---|---|---|---|")
    for row, (title, (settings, symbols, edge, auc)) in enumerate(MARKETS.items()):
        if re.search(options.only, title):
            seeds = range(row * 100_000, row * 100_000 + options.markets)
            plan = Plan.from_study(Study(**models, **settings))
            found = claim_rate(plan, seeds=seeds, symbols=symbols, days=3000, edge=edge, strength=strength_for(auc))
            interval = f"{found.low:.1%} to {found.high:.1%}"
            print(f"| {title} | {found.markets} | {found.rate:.1%} | {interval} | {found.auc:.3f} |", flush=True)


if __name__ == "__main__":
    main()
