"""The scripts of pages. A page that is opened as a file can import nothing, so its modules are joined into one."""

import re
from functools import cache
from importlib.resources import files

STATIC = files("histobench.report") / "static"
OPENSEADRAGON = files("histobench.report") / "vendor/openseadragon/openseadragon.min.js"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)


@cache
def bundled(name: str) -> str:
    """Return a module of `static/` as one script, after all that it imports. Their top-level names must differ."""
    parts: dict[str, str] = {}

    def add(module: str) -> None:
        if module not in parts:
            source = (STATIC / module).read_text(encoding="utf-8")
            for imported in _IMPORT.findall(source):
                add(imported)
            parts[module] = re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)

    add(name)
    return '(() => {\n"use strict";\n' + "\n".join(parts.values()) + "})();\n"
