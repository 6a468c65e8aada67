"""Draws the README's picture from real demand, with default settings.

python benchmarks/picture.py --data DIR
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import mixcast

AT, ZONE = "2024-07-16T11:00Z", "America/Chicago"
REGIONS = {
    "SOCO": "Southern Company",
    "ERCO-NCEN": "North Central Texas",
    "NYIS-ZONJ": "New York City",
}
CREDIT = (
    "Three of 119 regions, forecast together 48 hours ahead; July 2024, Central time. "
    "Data: EIA-930, cleaned by Ruggles et al. (CC BY 4.0)."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("docs/images/forecast.png"))
    args = parser.parse_args()
    demand = args.data / "us_demand.nc"
    forecast = mixcast.forecast(demand, horizon="48h", at=AT, timezone=ZONE, cluster="none")

    figure = Figure((12, 3.4), layout="constrained")
    for ax, (region, name) in zip(figure.subplots(1, 3), REGIONS.items(), strict=True):
        mixcast.plot.fan(forecast, region, truth=demand, ax=ax)
        ax.set_title(name, loc="left", fontsize=11)
        ax.get_legend().remove()
    figure.legend(
        *ax.get_legend_handles_labels(),
        loc="outside upper right",
        ncols=6,
        frameon=False,
        fontsize=9,
    )
    figure.supxlabel(CREDIT, x=0.005, ha="left", fontsize=8, color="#5d6b7a")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=110, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    main()
