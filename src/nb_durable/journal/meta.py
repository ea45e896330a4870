"""meta.json: whose run this is."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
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

    @classmethod
    def parse(cls, fields: Any) -> Meta | None:
        match fields:
            case {"notebook": str(name), "workspace": str(folder), "created": float(created), "labels": dict(labels)}:
                return cls(name, Path(folder), created, labels)
        return None


def workspace_hash(workspace: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.normcase(workspace))).hexdigest()[:16]
