"""`--watch`: the version of a file, folder, glob or URL."""

from __future__ import annotations

import glob
import os

import xxhash

from nb_durable.errors import DurableError, Problem
from nb_durable.observe.files.listings import Listing, files_under
from nb_durable.observe.files.versions import ABSENT, UNSETTLED, FileStamp, Versions
from nb_durable.observe.places import Place, Places
from nb_durable.redact import redact

_TIMEOUT = 30


class WatchedSources:
    def __init__(self, places: Places, versions: Versions) -> None:
        self._places, self._versions = places, versions

    def token(self, spec: str) -> str:
        if "://" in spec:
            return _url_token(spec)
        files = self._files(spec)
        versions = [self._versions.version(path) for path in files]
        if UNSETTLED in versions:
            return UNSETTLED
        stamps = [version.split("/")[1] if "/" in version else version for version in versions]
        contents = [version.split("/")[0] or version for version in versions]
        return f"{_combined(files, contents)}/{_combined(files, stamps) if all(stamps) else ''}"

    def holds(self, spec: str, token: str) -> bool:
        if "://" in spec or token == UNSETTLED:
            return token != UNSETTLED and _url_token(spec) == token
        content, stamp = token.split("/")
        files = self._files(spec)
        states = map(self._versions.state, files)
        if _combined(files, [state.text() if isinstance(state, FileStamp) else state for state in states]) == stamp:
            return True
        return self.token(spec).split("/")[0] == content

    def _files(self, spec: str) -> list[str]:
        path = os.path.expanduser(spec)
        literal = os.path.lexists(path) or not glob.has_magic(path)
        whole = os.path.abspath(path) if literal else os.path.join(glob.escape(os.getcwd()), path)
        files: set[str] = set()
        for match in [whole] if literal else Listing.GLOB.paths(whole):
            if os.path.isdir(match):
                inside = self._places.of_folder(match) is Place.NEVER  # then the user has asked for just that
                files.update(file for file in files_under(match) if inside or self._places.of(file) is not Place.NEVER)
            files.add(match)
        return sorted(files)


def _combined(files: list[str], tokens: list[str]) -> str:
    here = os.getcwd()  # the workspace may be another folder on another machine
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join([*(file.removeprefix(here) for file in files), *tokens])))


def _url_token(url: str) -> str:
    import http.client
    import urllib.error
    import urllib.request

    try:
        # GET, since signed URLs and some servers refuse HEAD. The body is read only if there is no validator.
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as reply:
            if validator := reply.headers["ETag"]:
                return f"etag {validator}"
            if validator := reply.headers["Last-Modified"]:
                return f"modified {validator} {reply.headers['Content-Length']}"
            digest = xxhash.xxh3_128()
            while chunk := reply.read(1 << 20):
                digest.update(chunk)
            return digest.hexdigest()
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code in (404, 410):
            return ABSENT
        message = f"--watch cannot tell whether {url} has changed: {error}. Run the cell again, or drop the option."
        raise DurableError(Problem.USAGE, redact(message)) from None
