"""The steps of a backtest, as tasks."""

from nextbar.pipeline import attempts, backtesting
from nextbar.tasks.step import step

load_run = step(backtesting.load_run)
trade = step(attempts.trade)
judge_trials = step(backtesting.judge_trials)
write_backtest = step(backtesting.write_backtest)
