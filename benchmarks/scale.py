"""Whole runs in new workspaces: python -m benchmarks.scale demo | us350 PATH"""

import sys
import tempfile

from benchmarks.measure import nextbar, stages


def run(title, *arguments):
    with tempfile.TemporaryDirectory() as workspace:
        result = nextbar("run", *arguments, "--workspace", workspace)
        print(f"| {title} | {result} | {stages(result)}\n{result.output['verdict']['sentence']}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["demo"]:
            run("The demo, tuned", "--demo")
        case ["us350", path]:
            run("All of us350, tuned", "--file", path)
        case _:
            sys.exit(__doc__)
