"""Show a docstring's `Example:` section as code in the API reference. Griffe does so only for `Examples:`."""

import re

import griffe


class ExampleAsCode(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
