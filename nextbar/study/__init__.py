"""What the user asks for, and where it is kept.

A study is one question: these symbols, this label, these features and models. `settings` declares and checks every
setting, `parsing` reads values as they are typed, `file` reads and writes the study as YAML, and `workspace` is the
folder that keeps it. `trading` and `sweeps` declare a backtest's settings. `timeline` holds all that follows from the
length of a bar, and `user_code` loads users' functions.
"""
