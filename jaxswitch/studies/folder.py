"""A study on disk: its description, and a Parquet file for each finished chunk."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxswitch.errors import InputError
from jaxswitch.studies.chunks import Chunk
from jaxswitch.writing import PARTIAL, write_whole

FORMAT = 1
_DESCRIPTION = "study.json"
_CHUNK = re.compile(r"design(\d+)-(\d+)-(\d+)\.parquet")


class Folder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)

    def description(self) -> dict[str, Any]:
        try:
            found = json.loads((self.path / _DESCRIPTION).read_text("utf-8"))
            version, _, _, _ = (found[key] for key in ("format", "seed", "designs", "statistics"))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} holds no study: it has no readable {_DESCRIPTION}.") from None
        if version != FORMAT:
            raise InputError(f"{self.path} has format {version}, and this release reads {FORMAT}: upgrade jaxswitch.")
        return found

    def is_new(self, description: dict[str, Any]) -> bool:
        """Refuses a folder that holds anything but this study."""
        if not self.path.exists() or (self.path.is_dir() and all(p.suffix == PARTIAL for p in self.path.iterdir())):
            return True
        found = self.description()
        for key in ("seed", "designs", "statistics"):
            if found[key] != description[key]:
                raise InputError(f"{self.path} holds a study that differs in its {key}: choose another folder.")
        return False

    def _write(self, name: str, write: Callable[[IO[bytes]], Any]) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_whole(self.path / name, write)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path} ({error.strerror or error}). "
                "Finished chunks are kept, and the same call resumes."
            ) from None

    def start(self, description: dict[str, Any]) -> None:
        self._write(
            _DESCRIPTION, lambda file: file.write(json.dumps({"format": FORMAT, **description}, indent=1).encode())
        )

    def store(self, chunk: Chunk, table: pa.Table, design: dict[str, Any]) -> None:
        table = table.replace_schema_metadata({"jaxswitch": json.dumps({"format": FORMAT, "design": design})})
        self._write(
            "design{}-{}-{}.parquet".format(*chunk),
            lambda file: pq.write_table(table, file, use_dictionary=["statistic"]),
        )

    def chunks(self) -> Iterator[tuple[Chunk, pa.Table]]:
        for path in sorted(self.path.iterdir()):
            if found := _CHUNK.fullmatch(path.name):
                try:
                    yield Chunk(*map(int, found.groups())), pq.read_table(path).replace_schema_metadata()
                except (OSError, pa.ArrowException):
                    raise InputError(
                        f"{path} is damaged: delete it, and the study computes that chunk again."
                    ) from None
