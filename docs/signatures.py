"""A Griffe extension that gives the API reference each class's true signature.

Griffe reads the source without running it, and so cannot see the arguments that fedskew's `@value` decorator
gives a class.
"""

import dataclasses
import inspect

import griffe

import fedskew


class Signatures(griffe.Extension):
    def on_package(self, *, pkg, **kwargs):
        for name in fedskew.__all__:
            if dataclasses.is_dataclass(cls := getattr(fedskew, name)):
                arguments = map(_parameter, inspect.signature(cls).parameters.values())
                parameters = griffe.Parameters(griffe.Parameter("self"), *arguments)
                pkg[name].final_target.set_member(
                    "__init__", griffe.Function("__init__", parameters=parameters)
                )


def _parameter(given):
    return griffe.Parameter(
        given.name,
        kind=griffe.ParameterKind[given.kind.name.lower()],
        default=None if given.default is given.empty else repr(given.default),
    )
