"""Generating a command's flags from the signature and docstring of its Python function."""

import contextlib
import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import docstring_parser
from cyclopts import Parameter

from osaka_agents.experiments.plans import build_env
from osaka_agents.experiments.specs import parse_env_arguments, parse_grid

type Command = Callable[..., int | None]


def _check_image_suffix(_type: object, path: str | None) -> None:
    if path and not path.lower().endswith((".png", ".jpg", ".svg", ".pdf")):
        raise ValueError(f"{path!r} must end in .png, .jpg, .svg or .pdf")


def _declare_list(metavar: str, name: str | None = None, **options: Any) -> Any:
    parameter = Parameter(name, metavar=metavar, show_default=False, **options)
    return Annotated[Sequence[str] | None, parameter]


AGENT_HELP = "A name from `osaka list`, or `module:Class`, with settings as in `tide,lr=0.01`."
AgentFlag = Annotated[str, Parameter(help=AGENT_HELP)]
EnvArgument = Annotated[str, Parameter(help="An env id, such as `OSAKA-Synbols-v0`.")]
ImagePath = Annotated[str | None, Parameter(validator=_check_image_suffix, metavar="FILE")]
JsonFlag = Annotated[bool, Parameter(help="Print JSON instead of a table.")]
MarkdownFlag = Annotated[bool, Parameter(help="Print Markdown.")]


class _Flag(NamedTuple):
    """The command-line type of a parameter, and the conversion to its Python value."""

    annotation: Any
    convert: Callable[[Any], Any] = lambda value: value


# Parameters whose Python values are not what a shell passes. All others keep their annotations.
_FLAGS = {
    "env_args": _Flag(
        _declare_list("KEY=VALUE", "--env-arg", help="Arguments of the env."), parse_env_arguments
    ),
    "wrappers": _Flag(_declare_list("NAME,KEY=VALUE", "--wrapper")),
    "grid": _Flag(_declare_list("KEY=[A,B]", help="Agent settings to vary."), parse_grid),
    "env_grid": _Flag(_declare_list("KEY=[A,B]", help="Env arguments to vary."), parse_grid),
    "space": _Flag(_declare_list("KEY=VALUES"), parse_grid),
    "rows": _Flag(_declare_list("NAME", "--row")),
    "alphas": _Flag(Annotated[list[float] | None, Parameter("--alpha")]),
    "device": _Flag(str),
    "out": _Flag(Annotated[str | None, Parameter(metavar="DIRECTORY")]),
    "sheet": _Flag(ImagePath),
    "seeds": _Flag(Annotated[int | None, Parameter(help="The number of seeds.", metavar="N")]),
    "progress": _Flag(
        Annotated[bool, Parameter("--quiet", help="Show no progress.", show_default=False)],
        lambda is_quiet: not is_quiet,
    ),
}
SeedList = Annotated[list[int] | None, Parameter(help="These seeds, instead of 0 to N-1.")]


def add_flags_of(*functions: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command a flag for each keyword-only parameter of `functions`.

    The command receives the flags that were given in its `**options`, as Python values. A
    parameter that the command declares itself replaces the one of the same name.

    Args:
        *functions: Functions with type annotations and Google-style docstrings.
    """

    def decorate(command: Command) -> Command:
        def convert_and_call(*args: Any, **flags: Any) -> int | None:
            for name in flags.keys() & _FLAGS.keys():
                flags[name] = _FLAGS[name].convert(flags[name])
            return command(*args, **flags)

        *own, _options = inspect.signature(command).parameters.values()
        parameters = {parameter.name: parameter for parameter in own}
        for function in functions:
            for name, parameter in inspect.signature(function).parameters.items():
                if parameter.kind is parameter.KEYWORD_ONLY and name not in parameters:
                    annotation = _FLAGS[name].annotation if name in _FLAGS else parameter.annotation
                    parameters[name] = parameter.replace(annotation=annotation)
        # Cyclopts reads the help of each flag from the `Args` sections. A later entry wins.
        entries = [
            f"\n    {entry.arg_name}: {' '.join((entry.description or '').split())}"
            for source in (*functions, command)
            for entry in docstring_parser.parse(source.__doc__ or "").params
        ]
        convert_and_call.__doc__ = "Run the command.\n\nArgs:" + "".join(entries)
        convert_and_call.__annotations__ = {k: v.annotation for k, v in parameters.items()}
        convert_and_call.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
        return convert_and_call

    return decorate


def merge_seeds(options: dict[str, Any], seed: list[int] | None) -> dict[str, Any]:
    """Return `options` with the seeds of `--seed`, if that flag was given."""
    if seed and "seeds" in options:
        raise ValueError("--seed and --seeds exclude each other")
    return options | {"seeds": seed} if seed else options


def check_output_format(*, json: bool, markdown: bool) -> None:
    """Raise a `ValueError` if both `--json` and `--markdown` were given."""
    if json and markdown:
        raise ValueError("--json and --markdown exclude each other")


def redirect_agent_output() -> contextlib.redirect_stdout[Any]:
    """Send what an agent prints to standard error, so that standard output has only results."""
    return contextlib.redirect_stdout(sys.stderr)


def print_result[T](result: T, show: Callable[[T], None], *, as_json: bool) -> None:
    """Print `result` as one line of JSON, or else call `show` on it."""
    if as_json:
        print(json.dumps(result, default=repr))
    else:
        show(result)


def make_env(
    env_id: str,
    *,
    alpha: float | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[str] = (),
) -> Any:
    """Build the env of a command whose Python function takes an env object.

    Args:
        env_id: A Gymnasium id.
        alpha: The probability that the context stays the same from one step to the next.
        env_args: Arguments for `gym.make`.
        wrappers: From the innermost to the outermost, each like `DelayedFeedback,delay=3`.
    """
    return build_env(env_id, alpha, env_args or {}, wrappers)
