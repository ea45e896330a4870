"""meta.json: whose run this is."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nb_durable.host import FileId
from nb_durable.journal.keys import Keys
from nb_durable.journal.signed import sign

META = "meta.json"


@dataclass(frozen=True)
class Sighting:
    """What a run last saw of its notebook, by which it knows the notebook under another name."""

    notebook_id: str = ""  # shared by the runs of one notebook, wherever it goes
    at: float = 0.0
    file: FileId | None = None
    former: FileId | None = None  # the file that this one replaced
    folder: FileId | None = None
    device: int = 0
    adopted: float = 0.0  # when the user gave the run to this notebook

    @classmethod
    def parse(cls, fields: Any) -> Sighting:
        try:
            files = {name: fields[name] and FileId(*fields[name]) for name in ("file", "former", "folder")}
            times = float(fields["at"]), float(fields["adopted"])
            return cls(str(fields["notebook_id"]), times[0], **files, device=fields["device"], adopted=times[1])
        except (LookupError, TypeError, ValueError):  # the first release kept none
            return cls()


@dataclass(frozen=True)
class Meta:
    notebook: str
    workspace: Path
    created: float
    labels: Mapping[str, str]
    sighting: Sighting = field(default_factory=Sighting)
    leaving: str = ""  # while the run's folder is being moved: the workspace hash that it may still lie under

    @property
    def notebook_id(self) -> str:
        return self.sighting.notebook_id or workspace_hash(self.workspace / self.notebook)

    def fields(self) -> dict[str, Any]:
        fields = {**vars(self), "workspace": str(self.workspace), "labels": dict(self.labels)}
        return {**fields, "sighting": vars(self.sighting)}

    def signed(self, keys: Keys) -> bytes:
        return sign(keys, "meta", {"id": keys.context, **self.fields()})

    def moved(self, workspace: Path) -> Meta:
        """The same run, as seen from another folder, perhaps on another machine."""
        name = portable_name(self.workspace, self.notebook)
        return replace(self, workspace=workspace, notebook=name if name == self.notebook else str(workspace / name))

    @classmethod
    def parse(cls, fields: Any) -> Meta | None:
        match fields:
            case {"notebook": str(name), "workspace": str(folder), "created": float(created), "labels": dict(labels)}:
                if 0 <= created < 1e11 and all(isinstance(label, str) for label in labels.values()):
                    more = Sighting.parse(fields.get("sighting")), str(fields.get("leaving", ""))
                    return cls(name, Path(folder), created, labels, *more)
        return None


def portable_name(workspace: Path, notebook: str) -> str:
    """A notebook's name without the part that says where the workspace is."""
    inside = notebook.startswith((f"{workspace}/", f"{workspace}\\"))
    return notebook[len(str(workspace)) + 1 :] if inside else notebook


def workspace_hash(workspace: Path) -> str:
    """The same in every locale, as cron's may not be the user's."""
    return hashlib.sha256(os.path.normcase(workspace).encode(errors="surrogateescape")).hexdigest()[:16]
