"""The links that open a dev environment in an editor."""

from urllib.parse import quote

from skerry.runs.v1.spec_pb2 import Ide

_EDITORS = {
    Ide.IDE_VSCODE: ("VS Code", "vscode://vscode-remote/ssh-remote+"),
    Ide.IDE_CURSOR: ("Cursor", "cursor://vscode-remote/ssh-remote+"),
    Ide.IDE_WINDSURF: ("Windsurf", "windsurf://vscode-remote/ssh-remote+"),
    Ide.IDE_ZED: ("Zed", "zed://ssh/"),
}


def editor_line(ide: Ide.ValueType, host: str, folder: str) -> str | None:
    if ide not in _EDITORS:
        return None
    name, start = _EDITORS[ide]
    return f"Open it in {name}: {start}{host}{quote(folder or '/')}"
