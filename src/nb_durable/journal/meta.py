"""meta.json: whose run this is."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nb_durable.journal.keys import Keys
from nb_durable.journal.signed import sign

META = "meta.json"


@dataclass(frozen=True)
class Meta:
    notebook: str
    workspace: Path
    created: float
    labels: Mapping[str, str]

    def fields(self) -> dict[str, Any]:
        return {**vars(self), "workspace": str(self.workspace), "labels": dict(self.labels)}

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
                    return cls(name, Path(folder), created, labels)
        return None


def portable_name(workspace: Path, notebook: str) -> str:
    """A notebook's name without the part that says where the workspace is."""
    inside = notebook.startswith((f"{workspace}/", f"{workspace}\\"))
    return notebook[len(str(workspace)) + 1 :] if inside else notebook


def workspace_hash(workspace: Path) -> str:
    """The same in every locale, as cron's may not be the user's."""
    return hashlib.sha256(os.path.normcase(workspace).encode(errors="surrogateescape")).hexdigest()[:16]
