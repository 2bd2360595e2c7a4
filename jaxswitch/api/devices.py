"""Which of this machine's devices run which jobs."""

from dataclasses import dataclass

from jaxswitch.core.runtime.devices import accelerators, cores, forced_plan, free_bytes
from jaxswitch.core.runtime.plan import Workload


@dataclass(frozen=True, repr=False)
class Devices:
    """The devices that jaxswitch uses. Printing it says what runs where.

    Attributes:
        cores: The number of CPU cores.
        gpus: A description of each GPU that takes jobs.
    """

    cores: int
    gpus: tuple[str, ...]

    def __repr__(self) -> str:
        cpu, forced = f"CPU, {self.cores} {'core' if self.cores == 1 else 'cores'}", forced_plan()
        if not self.gpus:
            why = "JAXSWITCH_PLAN is cpu" if forced else "JAX finds no GPU, or its default device is the CPU"
            return f"{cpu}: every job. {why}."
        if forced:
            large = "every fit, bootstrap and study, since JAXSWITCH_PLAN is gpu"
        else:
            many, one = Workload(self.cores, 1), Workload(1, 1)
            large = (
                f"batches, bootstraps and studies from {many.fewest_rows:,} rows in all "
                f"({many._replace(light=True).fewest_rows:,} for least squares), "
                f"and one series from {one.fewest_rows:,}"
            )
        lines = [f"{gpu}: {'a share of ' if len(self.gpus) > 1 else ''}{large}." for gpu in self.gpus]
        return "\n".join([*lines, f"{cpu}: {'' if forced else 'smaller jobs, '}forecasts and Bayesian samplers."])


def devices() -> Devices:
    """Say which devices run which jobs. Each job goes to the CPU or the GPUs by its size.

    Returns:
        A `Devices`, to print.
    """
    gpus = []
    for device in accelerators():
        free = free_bytes(device)
        gpus.append(f"{device.device_kind} {device.id}" + ("" if free is None else f", {free / 1e9:.0f} GB free"))
    return Devices(cores(), tuple(gpus))
