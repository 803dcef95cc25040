"""Internal: the HTML report and the figures of a training run or a backtest.

`skill`, `explanations` and `equity` describe each figure as data (a `chart.Chart`). `html` writes the report, with the
facts in `summary` and `trading`, and embeds ECharts to draw its charts. `sheet` draws them with matplotlib, and
`figures` lists them all by name.
"""
