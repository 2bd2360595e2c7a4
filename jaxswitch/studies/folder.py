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

from jaxswitch.data.writing import PARTIAL, write_atomically
from jaxswitch.errors import InputError
from jaxswitch.studies.chunks import SCHEMA, Chunk

FORMAT = 1
_DESCRIPTION = "study.json"
_IDENTITY = ("seed", "designs", "statistics")
_CHUNK = re.compile(r"design(\d+)-(\d+)-(\d+)\.parquet")


def _checksum(description: Mapping[str, Any], chunk: Chunk, table: pa.Table) -> str:
    """A hash of the rows, and of the study and the chunk that they belong to."""
    digest = hashlib.sha256(json.dumps([*(description[key] for key in _IDENTITY), chunk], sort_keys=True).encode())
    names = table["statistic"].cast(pa.string()).combine_chunks().dictionary_encode()  # numbered as they first appear
    digest.update(json.dumps(names.dictionary.to_pylist()).encode())
    for column in (names.indices, *table.drop_columns("statistic").columns):
        digest.update(column.to_numpy().tobytes())
    return digest.hexdigest()


class Folder:
    """The directory of one study. Each file in it is written whole or not at all."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """The contents of study.json."""
        try:
            description = json.loads((self.path / _DESCRIPTION).read_text("utf-8"))
            version, *_ = [description[key] for key in ("format", *_IDENTITY)]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} holds no study: it has no readable {_DESCRIPTION}.") from None
        if version != FORMAT:
            raise InputError(f"{self.path} has format {version}, and this release reads {FORMAT}: upgrade jaxswitch.")
        return description

    def other_study(self, difference: str) -> InputError:
        """The error for a folder whose study differs from the one being run."""
        return InputError(f"{self.path} holds a study that differs in its {difference}: choose another folder.")

    def vouches_for(self, description: Mapping[str, Any]) -> bool:
        """Whether the stored digests show that the folder's custom code computes the same as this study's.

        Digests can be compared only within one release of JAX, and there a difference is an error. False means that
        they cannot tell.
        """
        if self.description.get("code") == description["code"]:
            return True
        if "code" in self.description and self.description["versions"]["jax"] == description["versions"]["jax"]:
            raise self.other_study("custom code")
        return False

    def is_new(self, description: Mapping[str, Any]) -> bool:
        """Whether the folder is absent or empty. One that holds anything but this study is refused."""
        if not self.path.exists() or (self.path.is_dir() and all(p.suffix == PARTIAL for p in self.path.iterdir())):
            return True
        for key in _IDENTITY:
            if self.description[key] != description[key]:
                raise self.other_study(key)
        self.vouches_for(description)  # raises if the custom code differs
        return False

    def _write(self, name: str, write: Callable[[IO[bytes]], Any], replace: bool = True) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                write_atomically(self.path / name, write, replace)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path} ({error.strerror or error}). "
                "Finished chunks are kept, and the same call resumes."
            ) from None

    def start(self, description: Mapping[str, Any]) -> None:
        """Write study.json. Of two studies that start together, the first to write it gets the folder."""
        text = json.dumps({"format": FORMAT, **description}, indent=1)
        self._write(_DESCRIPTION, lambda file: file.write(text.encode()), replace=False)
        self.is_new(description)  # raises if another study wrote first

    def store(self, chunk: Chunk, table: pa.Table) -> None:
        """Write a finished chunk, with the format, its design and a checksum in the metadata."""
        design, checksum = self.description["designs"][chunk.design], _checksum(self.description, chunk, table)
        metadata = json.dumps({"format": FORMAT, "design": design, "checksum": checksum})
        self._write(
            "design{}-{}-{}.parquet".format(*chunk),
            lambda file: pq.write_table(
                table.replace_schema_metadata({"jaxswitch": metadata}), file, use_dictionary=["statistic"]
            ),
        )

    def _read(self, path: Path, chunk: Chunk) -> pa.Table:
        """Read a chunk, refusing one that is damaged or from another study. A file may have no checksum."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, pa.ArrowException):
            table = pq.ParquetFile(path).read()
            metadata, replications = json.loads(table.schema.metadata[b"jaxswitch"]), np.unique(table["replication"])
            same_study = (
                metadata.pop("design") == self.description["designs"][chunk.design] and metadata.pop("format") == FORMAT
            )
            complete = table.schema.names == SCHEMA.names and np.array_equal(
                replications, np.arange(chunk.first, chunk.stop)
            )
            if same_study and complete and metadata in ({}, {"checksum": _checksum(self.description, chunk, table)}):
                return table.replace_schema_metadata()
        raise InputError(
            f"{path} is damaged or from another study: delete it, and the study computes that chunk again."
        )

    def chunks(self) -> Iterator[tuple[Chunk, pa.Table]]:
        """Yield each stored chunk with its table."""
        for path in sorted(self.path.iterdir()):
            if match := _CHUNK.fullmatch(path.name):
                chunk = Chunk(*map(int, match.groups()))
                yield chunk, self._read(path, chunk)
