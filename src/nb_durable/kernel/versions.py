"""Run by a batch command in its kernel's Python: prints the present tokens of `python:` and `lib:` inputs."""

import json
import sys

from nb_durable.inputs import InputKey
from nb_durable.state.process.tracker import Process

if __name__ == "__main__":
    process = Process(repr)
    print(json.dumps({key: process.token(InputKey(key)) for key in sys.argv[1:]}))
