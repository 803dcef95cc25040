"""What the user asks for, and where it is kept.

A study is one question: these symbols, this label, these features and models. `settings` declares and checks every
setting, `file` reads and writes it as YAML, and `workspace` is the folder that keeps it. `trading` and `sweeps` do the
same for a backtest. `timeline` holds all that follows from the length of a bar, and `user_code` loads users' functions.
"""
