from collections.abc import Iterable
from typing import TypeAlias, TypedDict

from ._options import ErrorKind

_Model: TypeAlias = str | bytes
_NpyFiles: TypeAlias = list[tuple[str | None, bytes]]
_Data: TypeAlias = str | _NpyFiles | Iterable[_Sample]
_Keywords: TypeAlias = dict[str, list[str]]

class _Sample(TypedDict):
    key: str | None
    files: _NpyFiles

class _Report(TypedDict):
    text: str
    json: str
    junit: str
    html: str

VERSION: str

class Error(Exception):
    kind: ErrorKind

class Warning(UserWarning): ...

def command_line(arguments: list[str]) -> int: ...
def set_worker_command(program: str, arguments: list[str]) -> None: ...
def convert(
    model: _Model,
    calibration: _Data | None,
    outputs: list[str],
    keywords: _Keywords,
) -> bytes: ...
def calibrate(
    model: _Model,
    calibration: _Data,
    output: str | None,
    keywords: _Keywords,
) -> bytes: ...
def run(model: _Model, data: _Data, keywords: _Keywords) -> list[tuple[str, bytes]]: ...
def check(
    candidate: _Model,
    reference: _Model | None,
    expected: _NpyFiles | None,
    data: _Data | None,
    labels: str | bytes | None,
    keywords: _Keywords,
) -> _Report: ...
def debug(
    candidate: _Model,
    reference: _Model,
    data: _Data,
    labels: str | bytes | None,
    keywords: _Keywords,
) -> _Report: ...
def diff(before: _Model, after: _Model, data: _Data | None, keywords: _Keywords) -> _Report: ...
def inspect(model: _Model, keywords: _Keywords) -> _Report: ...
