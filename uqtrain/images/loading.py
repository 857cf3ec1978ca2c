"""From labelled images to a `Dataset`."""

from pathlib import Path
from typing import Any

import numpy as np

from uqtrain.data.dataset import Dataset
from uqtrain.data.duplicates import duplicate_notes, join_groups
from uqtrain.errors import InputError, one_per_line
from uqtrain.images.backbones import identify
from uqtrain.images.columns import read_columns, with_columns
from uqtrain.images.extraction import Progress, extract
from uqtrain.images.extractor import Mapper
from uqtrain.images.listing import list_images
from uqtrain.images.pictures import PREPROCESSING
from uqtrain.images.source import ImageSource


def load_images(source: ImageSource, *, cache: Path, mapper: Mapper = map, progress: Progress | None = None) -> Dataset:
    """Extract the features that the cache lacks, and return those of the whole source.

    Args:
        cache: A folder that any number of sources, backbones and processes may share.
        mapper: Runs the batches; by default one by one in this process. Not called if all are cached.
        progress: Told how many of the files that need extracting are done, and how many there are.
    """
    listing = list_images(source)
    listing.check_labels()
    table = read_columns(source, listing)
    backbone = identify(source.backbone, source.weights, cache=cache)
    extraction = extract(
        listing.ids.tolist(),
        listing.paths,
        backbone,
        cache=cache,
        views=range(1 + source.augment),
        mapper=mapper,
        progress=progress,
    )

    notes = list(listing.notes)
    rows = extraction.rows
    if extraction.unreadable:
        count = f"{len(extraction.unreadable)} of the {len(listing)} images cannot be read"
        reasons = one_per_line(f"{listing.ids[row]}: {why}" for row, why in extraction.unreadable.items())
        if not rows:
            raise InputError(f"{count}:{reasons}")
        if not source.skip_unreadable:
            raise InputError(
                f"{count}:{reasons}\nReplace them, or set data.skip_unreadable to true to go on without them."
            )
        notes.append(f"{count} and are left out:{reasons}")

    ids, labels = listing.ids[rows], listing.labels[rows]
    images = Dataset.from_arrays(
        extraction.features[:, 0],
        labels,
        groups=join_groups(extraction.pixels, None if listing.groups is None else listing.groups[rows]),
        ids=ids,
        findings=listing.findings,
        columns=listing.columns.iloc[rows].reset_index(drop=True),
        views=np.ascontiguousarray(extraction.features[:, 1:]) if source.augment else None,
        encoding={
            "kind": "images",
            "backbone": backbone.name,
            "weights_sha256": backbone.weights_sha256,
            "weights_file": source.weights.name if source.weights else None,
            "preprocessing": PREPROCESSING,
            **_keys_for_new_files(source),
        },
        notes=(*notes, *duplicate_notes(extraction.pixels, ids, listing.label_texts()[rows])),
    )
    return with_columns(images, table, rows)


def _keys_for_new_files(source: ImageSource) -> dict[str, Any]:
    """A model may be shared, so it holds no folder of this machine."""
    keys = {
        "target": list(source.target) if isinstance(source.target, tuple) else source.target,
        "id_columns": [source.group] if source.group else None,
        "path": source.path_column,
        "header": source.header,
        "folder": None if Path(source.folder or "").expanduser().is_absolute() else source.folder,
        "sep": source.sep,
        "encoding": source.encoding,
        "sheet": source.sheet,
    }
    return {key: value for key, value in keys.items() if value is not None}
