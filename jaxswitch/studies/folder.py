"""A study on disk: its description, and a Parquet file for each finished chunk."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxswitch.data.writing import PARTIAL, write_whole
from jaxswitch.errors import InputError
from jaxswitch.studies.chunks import SCHEMA, Chunk

FORMAT = 1
_DESCRIPTION = "study.json"
_IDENTITY = ("seed", "designs", "statistics")
_CHUNK = re.compile(r"design(\d+)-(\d+)-(\d+)\.parquet")


def _checksum(description: Mapping[str, Any], chunk: Chunk, table: pa.Table) -> str:
    """Of the rows, and of the study and place that they belong to."""
    digest = hashlib.sha256(json.dumps([*(description[key] for key in _IDENTITY), chunk], sort_keys=True).encode())
    names = table["statistic"].cast(pa.string()).combine_chunks().dictionary_encode()  # numbered as they first appear
    digest.update(json.dumps(names.dictionary.to_pylist()).encode())
    for column in (names.indices, *table.drop_columns("statistic").columns):
        digest.update(column.to_numpy().tobytes())
    return digest.hexdigest()


class Folder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        try:
            found = json.loads((self.path / _DESCRIPTION).read_text("utf-8"))
            version, *_ = [found[key] for key in ("format", *_IDENTITY)]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} holds no study: it has no readable {_DESCRIPTION}.") from None
        if version != FORMAT:
            raise InputError(f"{self.path} has format {version}, and this release reads {FORMAT}: upgrade jaxswitch.")
        return found

    def other_study(self, difference: str) -> InputError:
        return InputError(f"{self.path} holds a study that differs in its {difference}: choose another folder.")

    def vouches_for(self, description: Mapping[str, Any]) -> bool:
        """Whether the folder's digests show that it holds this computation. They hold within one release of JAX."""
        if self.description.get("code") == description["code"]:
            return True
        if "code" in self.description and self.description["versions"]["jax"] == description["versions"]["jax"]:
            raise self.other_study("own code")
        return False

    def is_new(self, description: Mapping[str, Any]) -> bool:
        """Refuses a folder that holds anything but this study."""
        if not self.path.exists() or (self.path.is_dir() and all(p.suffix == PARTIAL for p in self.path.iterdir())):
            return True
        for key in [key for key in _IDENTITY if self.description[key] != description[key]]:
            raise self.other_study(key)
        self.vouches_for(description)
        return False

    def _write(self, name: str, write: Callable[[IO[bytes]], Any], replace: bool = True) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                write_whole(self.path / name, write, replace)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path} ({error.strerror or error}). "
                "Finished chunks are kept, and the same call resumes."
            ) from None

    def start(self, description: Mapping[str, Any]) -> None:
        """Of two studies that start together, the first to get here has the folder."""
        text = json.dumps({"format": FORMAT, **description}, indent=1)
        self._write(_DESCRIPTION, lambda file: file.write(text.encode()), replace=False)
        self.is_new(description)

    def store(self, chunk: Chunk, table: pa.Table) -> None:
        design, checksum = self.description["designs"][chunk.design], _checksum(self.description, chunk, table)
        about = json.dumps({"format": FORMAT, "design": design, "checksum": checksum})
        self._write(
            "design{}-{}-{}.parquet".format(*chunk),
            lambda file: pq.write_table(
                table.replace_schema_metadata({"jaxswitch": about}), file, use_dictionary=["statistic"]
            ),
        )

    def _read(self, path: Path, chunk: Chunk) -> pa.Table:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, pa.ArrowException):
            table = pq.ParquetFile(path).read()
            about, numbers = json.loads(table.schema.metadata[b"jaxswitch"]), np.unique(table["replication"])
            in_place = (
                about.pop("design") == self.description["designs"][chunk.design] and about.pop("format") == FORMAT
            )
            whole = table.schema.names == SCHEMA.names and np.array_equal(numbers, np.arange(chunk.first, chunk.stop))
            if in_place and whole and about in ({}, {"checksum": _checksum(self.description, chunk, table)}):
                return table.replace_schema_metadata()
        raise InputError(
            f"{path} is damaged or from another study: delete it, and the study computes that chunk again."
        )

    def chunks(self) -> Iterator[tuple[Chunk, pa.Table]]:
        for path in sorted(self.path.iterdir()):
            if found := _CHUNK.fullmatch(path.name):
                yield (chunk := Chunk(*map(int, found.groups()))), self._read(path, chunk)
