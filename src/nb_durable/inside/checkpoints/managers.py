"""The context managers that may be entered again. Inside any other, no checkpoint is made."""

from __future__ import annotations

from nb_durable.inside.checkpoints.bars import is_bar

# By module, or by module and name. Whatever these hold that cannot be saved is checked as any live value is.
_SAFE = (
    *("_io.", "gzip.", "bz2.", "lzma.", "zipfile.ZipFile", "tarfile.TarFile", "h5py._hl.files.File", "jsonlines."),
    *("concurrent.futures.", "multiprocessing.pool.", "joblib.parallel.", "loky.", "threadpoolctl."),
    *("contextlib.nullcontext", "contextlib.suppress", "contextlib.closing", "warnings.catch_warnings"),
    *("torch.autograd.grad_mode.", "torch.amp.", "torch.cuda.amp.", "torch.nn.attention.", "tqdm.contrib.logging."),
    *("numpy.errstate", "numpy._core.arrayprint.", "pandas.option_context", "pandas._config.", "sklearn._config."),
    *("pandas.io.parsers.", "pandas.io.json.", "matplotlib.rc_context", "matplotlib.style."),
    *("requests.sessions.Session", "httpx.Client", "openai.OpenAI", "anthropic.Anthropic"),
)


def can_enter_again(manager: object) -> bool:
    kind = type(manager)
    name = f"{kind.__module__}.{kind.__name__}"
    if name == "contextlib._GeneratorContextManager" and (frame := vars(manager)["gen"].gi_frame):
        name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
    return name.startswith(_SAFE) or is_bar(manager)
