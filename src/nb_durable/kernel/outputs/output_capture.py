"""Where outputs are overheard: a kernel's messages, or a terminal's streams."""

from __future__ import annotations

import json
import sys
import threading
from typing import Any

from nb_durable.kernel.outputs.draining import Drain
from nb_durable.kernel.outputs.transcript import Transcript
from nb_durable.patching import Patcher

_OUTPUTS = frozenset({"stream", "display_data", "update_display_data", "execute_result", "error", "clear_output"})


class MessageTap:
    """Wraps the session's `send`: the documented display hooks miss streams."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._kernel, self._session = shell, shell.kernel, shell.kernel.session
        self.transcript: Transcript | None = None
        self._parent: str | None = None
        self._sending = threading.local()
        self._lock = threading.Lock()
        self._patcher = Patcher()
        self._send = self._patcher.put(self._session, "send", self._overhear)
        # The user may have put something in front of the kernel's own streams.
        own = (getattr(self._kernel, "_stdout", None), getattr(self._kernel, "_stderr", None), sys.stdout, sys.stderr)
        streams = {id(stream): stream for stream in own if hasattr(stream, "_buffer_lock")}
        self._drains = [Drain(stream, self._patcher) for stream in streams.values()]
        if thread := getattr(self._kernel, "iopub_thread", None):
            self._forward = self._patcher.put(thread, "send_multipart", self._overhear_child)

    def start(self, transcript: Transcript | None) -> None:
        self._parent = self._shell.get_parent().get("header", {}).get("msg_id")
        self.transcript = transcript

    def close(self) -> None:
        self.transcript = None
        self._patcher.undo()

    def send(self, kind: str, content: dict[str, Any]) -> None:
        self._session.send(self._kernel.iopub_socket, kind, content, self._shell.get_parent(), ident=kind.encode())

    def _overhear(self, *args: Any, **kwargs: Any) -> Any:
        self._sending.now = True
        try:
            message = self._send(*args, **kwargs)
        finally:
            self._sending.now = False
        if self.transcript and message:
            self._note(message["header"], message["parent_header"], message["content"])
        return message

    def _overhear_child(self, frames: Any, *args: Any, **kwargs: Any) -> Any:
        """What a forked worker prints reaches the kernel already serialised."""
        if self.transcript and not getattr(self._sending, "now", False):
            header, parent, _, content = map(self._session.unpack, self._session.feed_identities(frames)[1][1:5])
            self._note(header, parent, content)
        return self._forward(frames, *args, **kwargs)

    def _note(self, header: dict[str, Any], parent: dict[str, Any], content: dict[str, Any]) -> None:
        transcript, kind = self.transcript, header["msg_type"]
        ours = kind in _OUTPUTS and "nb_durable" in (content.get("metadata") or ())
        if not transcript or ours or parent.get("msg_id") != self._parent:
            return
        with self._lock:
            if kind in _OUTPUTS:
                transcript.add(kind, _as_sent(content))
            elif kind == "comm_msg" and isinstance(data := content.get("data"), dict):
                state = data.get("state")
                if data.get("method") == "update" and isinstance(state, dict) and "msg_id" in state:
                    transcript.divert(content["comm_id"], bool(state["msg_id"]))

    def drain(self) -> None:
        for drain in self._drains:
            drain()


def _as_sent(content: dict[str, Any]) -> dict[str, Any]:
    """An image may still be bytes here, and a JSON output an object that the cell goes on to change."""
    if all(isinstance(part, str) for part in content.get("data", {}).values()):
        return content
    from jupyter_client.jsonutil import json_default

    sent: dict[str, Any] = json.loads(json.dumps(content, default=json_default))
    return sent


class StreamTap:
    """Terminal IPython has no messages: everything but a result is text on its streams."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.transcript: Transcript | None = None
        self._in_result = False  # the prompt and the text of a result are not the cell's printing
        self._patcher = Patcher()

    def start(self, transcript: Transcript | None) -> None:
        self.close()
        if transcript:
            self.transcript = transcript
            self._tee(transcript, "stdout")
            self._tee(transcript, "stderr")
            for name in ("write_output_prompt", "write_format_data", "finish_displayhook"):
                self._pass_over(name)

            def show_result(data: dict[str, Any], metadata: Any = None) -> None:
                transcript.add("execute_result", {"data": {"text/plain": data.get("text/plain", "")}})
                original(data, metadata)

            original = self._patcher.put(self._shell.displayhook, "write_format_data", show_result)

    def _pass_over(self, name: str) -> None:
        def method(*args: Any, **kwargs: Any) -> None:
            self._in_result = True
            try:
                original(*args, **kwargs)
            finally:
                self._in_result = False

        original = self._patcher.put(self._shell.displayhook, name, method)

    def _tee(self, transcript: Transcript, name: str) -> None:
        def write(text: str) -> Any:
            if not self._in_result and self.transcript is transcript:
                transcript.add("stream", {"name": name, "text": text})
            return original(text)

        original = self._patcher.put(getattr(sys, name), "write", write)

    def close(self) -> None:
        self.transcript = None
        self._patcher.undo()

    def send(self, kind: str, content: dict[str, Any]) -> None:
        transcript, self.transcript = self.transcript, None
        if kind == "error":
            print("\n".join(content["traceback"]))
        elif kind == "display_data":
            print(content["data"]["text/plain"])
        self.transcript = transcript

    def drain(self) -> None:
        pass
