"""The time to draw a run's figures with `report/lettering.py`, and with matplotlib's own text and axes."""

import io
import time
from unittest.mock import patch

from benchmarks.reference import JOB
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.report.figures import model_artifacts, run_artifacts
from nextbar.report.sheet import DPI, Sheet
from nextbar.study.settings import Study
from nextbar.train.fit import compare
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare


def plain_png(sheet):
    file = io.BytesIO()
    sheet.figure().savefig(file, dpi=DPI, pil_kwargs={"compress_level": 1})
    return file.getvalue()


def main():
    plan = Plan.from_study(Study(models=JOB[JOB.index("--models") + 1], tune=False))
    comparison = compare(prepare(MarketData(simulate_market(10, 2000).bars), plan, checked=False)).comparison
    for title, png in (("lettering", Sheet.png), ("matplotlib", plain_png)):
        with patch.object(Sheet, "png", png):
            start = time.process_time()
            files = [*run_artifacts(comparison)]
            files += [file for name in comparison.probabilities for file in model_artifacts(comparison, name)]
            figures = sum(file.endswith(".png") for file in files)
            print(f"{title}: {figures} figures in {time.process_time() - start:.1f} s of CPU")


if __name__ == "__main__":
    main()
