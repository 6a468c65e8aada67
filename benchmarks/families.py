"""Every `--family` on the same rolling backtest of real demand and prices.

    python benchmarks/families.py --data DIR [--plain] [--families slfm ilmm ...]

Data: EIA-930 as cleaned by Ruggles et al. (CC BY 4.0), and ENTSO-E through PriceFM.
"""

import argparse
import time
from pathlib import Path

import xarray as xr

import mixcast
from mixcast.families import FAMILIES

CASES = {
    "demand": ("us_demand.nc", "America/Chicago"),
    "prices": ("europe_prices.nc", "Europe/Berlin"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--plain", action="store_true", help="the process alone")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    arguments = parser.parse_args()
    rolling = {"start": "2023-09-01T00:00Z", "every": "41h", "count": 60, "horizon": 24}
    for name, (file, timezone) in CASES.items():
        data = xr.load_dataarray(arguments.data / file).sel(time=slice("2023-03", "2023-12"))
        data = data[:, :: len(data.T) // 19]
        settings = rolling | {"timezone": timezone, "latents": 8, "refit_after": "365d"}
        for family in arguments.families:
            began = time.process_time()
            scores = mixcast.backtest(
                data, family=family, plain=arguments.plain, cluster="none", **settings
            )["score_overall"].to_pandas()
            print(
                f"{name} ({len(data.T)} outputs) {family:14} CRPS {scores.relative_crps:.3f}  "
                f"coverage {scores.coverage:.0%}  CPU {time.process_time() - began:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
