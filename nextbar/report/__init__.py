"""Internal: the HTML report and the figures of a training run or a backtest.

`skill`, `explanations` and `equity` describe each figure as data (a `chart.Chart`). `html` draws charts as SVG in the
report, with the facts in `summary`. `sheet` draws them with matplotlib, and `figures` lists them all by name.
"""
