"""The steps of a backtest, as tasks."""

from nextbar.research import backtest, sweep
from nextbar.tasks.step import step

load_run = step(backtest.load_run)
trade = step(sweep.trade)
judge_trials = step(backtest.judge_trials)
write_backtest = step(backtest.write_backtest)
