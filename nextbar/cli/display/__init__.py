"""Each command's result, as the terminal shows it. The modules are named like those that hold the commands."""
