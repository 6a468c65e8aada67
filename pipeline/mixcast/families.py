"""The families that a job can choose. All share a basis, and differ in what they fit on it.

They are plain data, so that the settings can list them without importing the numerical stack.
"""

from dataclasses import dataclass

from mixcast.errors import InputError

MOST_COUPLED_SPAN = 750  # the joint spread takes the cube of it


@dataclass(frozen=True)
class Coupling:
    """The form of a square A that mixes the leading latents once more: H = U A."""

    lags: tuple[int, ...] = (0,)
    harmonics: int = 0  # of the shortest cycle


@dataclass(frozen=True)
class Family:
    """By default the basis is learned, and every latent has a kernel of its own."""

    private: str | None = None  # what the private kernel starts from, if not as the latents do
    one_kernel: bool = False
    identity_basis: bool = False
    coupling: Coupling | None = None
    most_outputs: int = 10_000_000
    alternative: str = "Split them over several jobs."


FAMILIES = {
    "slfm": Family(),
    "oilmm": Family(private="0.1 * White()"),
    "ilmm": Family(coupling=Coupling()),
    "separable": Family(one_kernel=True),
    "igp": Family(
        identity_basis=True,
        most_outputs=200,
        alternative="--latents 0 keeps any number independent, under one kernel.",
    ),
    "time-varying": Family(coupling=Coupling(harmonics=2)),
    "convolutional": Family(coupling=Coupling(lags=(0, 1, 2, 4, 8, 16, 32))),
}


def check_family(
    name: str, source: str, outputs: int, span: int, periods: dict[str, float]
) -> None:
    """Refuse a job that the family cannot do."""
    family = FAMILIES[name]
    if outputs > family.most_outputs:
        raise InputError(
            f"--family {name} handles up to {family.most_outputs:,} outputs, and {source} has "
            f"{outputs:,}. {family.alternative}"
        )
    if family.coupling and span > MOST_COUPLED_SPAN:
        raise InputError(
            f"--family {name} forecasts up to {MOST_COUPLED_SPAN} steps ahead, and --horizon "
            f"reaches {span:,}. Shorten it, or use --family slfm."
        )
    if family.coupling and family.coupling.harmonics and not periods:
        raise InputError(
            f"--family {name} follows the day, week or year, and the steps of {source} are too "
            "long to show any. Use --family ilmm."
        )
