"""The steps of a backtest, as tasks."""

from nextbar.pipeline import backtesting
from nextbar.tasks.step import step

load_run = step(backtesting.load_run)
trade = step(backtesting.trade)
judge_trials = step(backtesting.judge_trials)
write_backtest = step(backtesting.write_backtest)
