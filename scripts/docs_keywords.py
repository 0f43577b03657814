"""Puts the keywords that `with_keywords` adds at import on the manual's API page.

mkdocstrings reads only the source. With `force_inspection` it loses the types of attributes.
"""

import inspect

import griffe


class Keywords(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if not any(d.callable_path.endswith(".with_keywords") for d in func.decorators):
            return
        imported = griffe.dynamic_import(func.path)
        *written, options = func.parameters
        added = [
            griffe.Parameter(
                name,
                annotation=inspect.formatannotation(parameter.annotation),
                kind=griffe.ParameterKind.keyword_only,
                default=repr(parameter.default),
            )
            for name, parameter in inspect.signature(imported).parameters.items()
            if name not in func.parameters
        ]
        func.parameters = griffe.Parameters(*written, *added, options)
        func.docstring.value = imported.__doc__
