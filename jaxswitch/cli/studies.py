"""The command `study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.cli import options as shared


@shared.taking("json")
def study(
    options: shared.Options,
    file: Annotated[str, Argument(help="A study's TOML file; or its folder, to report on what has finished.")],
    folder: Annotated[str | None, Option(help="Where finished chunks go.  [default: the file's name + .study]")] = None,
    reps: Annotated[int | None, Option(help="Replications of each design, in place of the file's.")] = None,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address.")] = None,
    chunk: Annotated[int | None, Option(help="Replications in a chunk.")] = None,
) -> None:
    """Run, resume or extend a Monte Carlo study, and print its tables."""
    from jaxswitch.studies.files import study_arguments  # only now, so that --help does not load JAX

    if Path(file).is_dir():
        result = js.read_study(file)
    else:
        arguments: dict[str, Any] = study_arguments(file) | ({} if reps is None else {"reps": reps})
        result = js.study(**arguments, folder=folder or Path(file).with_suffix(".study"), client=scheduler, chunk=chunk)
    if not options["json"]:
        print(result)
        return
    tables = {name: getattr(result, name)() for name in ("size", "critical_values", "estimates")}
    tables["designs"] = result.designs.reset_index()
    shared.print_json({name: table.to_dict("records") for name, table in tables.items()})
