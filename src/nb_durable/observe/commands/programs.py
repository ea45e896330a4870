"""What well-known programs do. Any other may write."""

from __future__ import annotations

import os
from enum import Enum

from nb_durable.observe.commands.shell import ASSIGNMENT
from nb_durable.patterns import regex


class ProgramKind(Enum):
    NOTHING = "touches no file that it names"
    LISTS = "looks at the names in a folder"
    LOOKS = "reads what it names"
    FETCHES = "leaves files, and running it twice does no harm"
    INSTALLS = "changes the software on this machine"
    OTHER = "may write"


SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
LOCAL_FETCHERS = ("unzip", "tar", "gunzip", "bunzip2", "unxz", "unzstd", "unrar", "7z", "mkdir", "tee")
PYTHON = regex(r"i?python[\d.]*|py")

_PROGRAMS = {
    ProgramKind.NOTHING: "echo printf pwd cd pushd popd export unset set true false : exit sleep wait date whoami id "
    "hostname uname which whereis type command env printenv nproc free df uptime ps top lscpu lsblk lspci lsb_release "
    "nvidia-smi rocm-smi basename dirname realpath readlink seq tr expr for read ulimit locale getconf ping nslookup "
    "dig clear",
    ProgramKind.LISTS: "ls dir tree du find test [ [[",
    ProgramKind.LOOKS: "cat head tail less more wc grep egrep fgrep rg zgrep zcat bzcat xzcat cut sort uniq nl od xxd "
    "hexdump strings file stat diff cmp comm join paste column md5sum sha1sum sha256sum shasum cksum jq awk gawk sed "
    "base64 ffprobe identify h5ls h5dump ncdump gdalinfo zipinfo pygmentize",
    ProgramKind.FETCHES: " ".join(["wget curl gdown aria2c", *LOCAL_FETCHERS]),
}
_MANAGERS = "pip pip3 pipx uv conda mamba micromamba poetry apt apt-get yum dnf apk brew npm"
_GIT_LOOKS = "status log show diff rev-parse describe ls-files ls-remote blame shortlog version"
_SUBCOMMANDS = {
    **{
        manager: {
            ProgramKind.INSTALLS: "install,uninstall,add,remove,update,upgrade,sync,ci,env update",
            ProgramKind.NOTHING: "list,show,freeze,check,info,search,tree,env list,env export",
            ProgramKind.FETCHES: "download",
        }
        for manager in _MANAGERS.split()
    },
    "git": {
        ProgramKind.NOTHING: _GIT_LOOKS.replace(" ", ",") + ",remote -v,branch --show-current",
        ProgramKind.FETCHES: "clone,fetch,pull,lfs pull,lfs install,submodule update",
    },
    "kaggle": {ProgramKind.FETCHES: "datasets download,competitions download", ProgramKind.NOTHING: "datasets list"},
    "hf": {ProgramKind.FETCHES: "download"},
    "huggingface-cli": {ProgramKind.FETCHES: "download"},
    "dvc": {ProgramKind.FETCHES: "pull,get,fetch", ProgramKind.NOTHING: "status"},
    "ollama": {ProgramKind.INSTALLS: "pull", ProgramKind.NOTHING: "list,ps"},
    "spacy": {ProgramKind.INSTALLS: "download"},
    "playwright": {ProgramKind.INSTALLS: "install"},
    "nltk.downloader": {ProgramKind.INSTALLS: ""},
    "jupyter": {ProgramKind.NOTHING: "kernelspec list"},
    "docker": {ProgramKind.INSTALLS: "pull", ProgramKind.NOTHING: "ps,images"},
    "aws": {ProgramKind.NOTHING: "s3 ls"},
    "gsutil": {ProgramKind.NOTHING: "ls,cat,du"},
}
_KINDS = {program: kind for kind, programs in _PROGRAMS.items() for program in programs.split()}
_COPIERS = {"scp": 0, "rsync": 0, "gsutil": 1, "rclone": 1, "aws": 2, "gcloud": 2}  # words before the paths
_REMOTE = regex(r"[\w.@-]{2,}:")

# Options that make a harmless program a writer.
_WRITING = {
    program: regex(pattern)
    for program, pattern in {
        "curl": r" (-[a-zA-Z]*[dFT]|--(data|form|json|upload)|(-[a-zA-Z]*X ?|--request[ =])(?!GET|HEAD|OPTIONS))",
        "wget": r" --(post-|body-|method[ =](?!GET|HEAD))",
        "sed": r" (-[a-zA-Z]*i|--in-place)",
        "sort": r" (-[a-zA-Z]*o|--output)",
        "uniq": r" [^-\s]\S* [^-\s]\S*$",
        "find": r" -(delete|exec|ok|fprint)",
        "awk": r"system *\(|>>|print[^;}]*[>|] *\"|inplace",
        "tar": r"^ (-?[a-zA-Z]*[ruA]\w*) | --(append|update|remove-files|delete)",
        "tee": r" (-a|--append)",
        "7z": r"^ [adu] ",
    }.items()
}
_WRITING["gawk"] = _WRITING["awk"]

# Programs that run another, each with its options that take a value.
_PREFIXES = {
    "sudo": ("-u", "-g"),
    "env": ("-u",),
    "time": (),
    "nohup": (),
    "exec": (),
    "nice": ("-n",),
    "timeout": ("-s", "-k"),
    "stdbuf": (),
    "xargs": ("-n", "-I", "-P", "-d", "-L"),
}
_OPTIONS_WITH_VALUE = ("-C", "-c", "--python", "--profile")


def program(words: list[str]) -> str:
    return os.path.normcase(os.path.basename(words[0])).removesuffix(".exe")


def without_prefixes(words: list[str]) -> list[str]:
    """`pip install x` for `sudo env A=1 python -m pip install x`."""
    name = program(words)
    if PYTHON.fullmatch(name) and "-m" in words[1:3] and (rest := words[words.index("-m") + 1 :]):
        return rest if rest[0] in _SUBCOMMANDS else words
    if words[:2] == ["uv", "pip"]:
        return words[1:]
    if name not in _PREFIXES:
        return words
    rest = words[1:]
    while rest and (rest[0].startswith("-") or ASSIGNMENT.match(rest[0]) or rest[0][:1].isdigit()):
        rest = rest[2:] if rest[0] in _PREFIXES[name] else rest[1:]
    return without_prefixes(rest) if rest else words


def kind_of_program(words: list[str]) -> ProgramKind:
    name, rest = program(words), words[1:]
    if rest in (["--version"], ["--help"]) or (rest == ["-V"] and (PYTHON.fullmatch(name) or name == "nvcc")):
        return ProgramKind.NOTHING
    if name in _WRITING and _WRITING[name].search(" " + " ".join(rest)):
        return ProgramKind.OTHER
    if name == "command" and rest[:1] != ["-v"]:
        return ProgramKind.OTHER
    if name in _KINDS:
        return _KINDS[name]
    while rest and rest[0].startswith("-"):
        rest = rest[2:] if rest[0] in _OPTIONS_WITH_VALUE else rest[1:]
    for kind, subcommands in _SUBCOMMANDS.get(name, {}).items():
        if any(rest[: len(start)] == start for start in map(str.split, subcommands.split(","))):
            return kind
    return ProgramKind.FETCHES if name in _COPIERS and _copies_here(name, rest) else ProgramKind.OTHER


def _copies_here(name: str, words: list[str]) -> bool:
    operands = [word for word in words if not word.startswith("-")]
    verbs, paths = operands[: _COPIERS[name]], operands[_COPIERS[name] :]
    copies = not verbs or verbs[-1] in ("cp", "sync", "rsync", "copy")
    return copies and len(paths) > 1 and bool(_REMOTE.match(paths[0])) and not any(map(_REMOTE.match, paths[1:]))
