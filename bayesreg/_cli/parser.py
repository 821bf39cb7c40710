"""The command line's grammar. It imports nothing heavy, so that help is instant."""

import argparse
import re
import sys
from typing import Any, NoReturn

from bayesreg import __version__
from bayesreg._cli.options import ARGUMENTS, COMMANDS, GROUPS, OPTIONS, OWN_HELP
from bayesreg._core.errors import BayesregError

_WEAK = "--heredity=weak"
_WITH_VALUES = {f"--{n.replace('_', '-')}" for n, o in OPTIONS.items() if o.kind is not bool}
_EPILOG = """\
examples:
  bayesreg demo
  bayesreg report data.csv "y ~ ." -o report.html
  bayesreg fit data.csv "y ~ x1 + log(x2)" --prior g --json

exit status:
  0 done, 1 a check disagrees, 2 bad input, 3 a check is inconclusive,
  70 an internal error"""


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        for place in reversed(range(len(words))):
            before, word = words[place - 1] if place else "", words[place]
            # --heredity is a switch, which may stand before a file's name, so join its one value.
            if words[place : place + 2] == ["--heredity", "weak"]:
                words[place : place + 2] = [_WEAK]
            # argparse takes a value such as -log(x), or a statement such as -x<0, for a flag.
            elif before in _WITH_VALUES and re.match(r"-(?!-|[ho]$).", word):
                words[place - 1 : place + 1] = [f"{before}={word}"]
            elif re.match(r"-(?!-).*[<>]", word):
                words[place] = f" {word}"
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        raise BayesregError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. An option that is not given is absent from its result."""
    parser = _Parser(
        prog="bayesreg",
        description="Exact Bayesian linear regression and model averaging, checked against PyMC.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"bayesreg {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        usage = " ".join(argument.upper() for argument in command.arguments)
        sub = commands.add_parser(
            name,
            help=command.help,
            description=f"{command.help[0].upper()}{command.help[1:]}.",
            prog=f"bayesreg {name}",
            usage=f"%(prog)s {usage}{' FORMULA...' * (name == 'compare')} [options]".replace(
                "  ", " "
            ),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for argument in command.arguments:
            several: Any = {"nargs": "+"} if argument == "formula" else {}
            sub.add_argument(
                argument, metavar=argument.upper(), help=ARGUMENTS[argument], **several
            )
        for title, names in GROUPS.items():
            group = sub.add_argument_group(title)
            for option in names:
                if option in command.options:
                    _add(group, option, name)
    return parser


def _add(group: Any, name: str, command: str) -> None:
    option = OPTIONS[name]
    flags = ["-o"] * (name == "output") + [f"--{name.replace('_', '-')}"]
    text = OWN_HELP.get((command, name), option.help)
    if option.kind is bool:
        negatable = name in ("heredity", "rows", "check", "sensitivity")
        action = argparse.BooleanOptionalAction if negatable else "store_true"
        group.add_argument(*flags, action=action, help=text)
        if name == "heredity":
            weak = {"action": "store_const", "const": "weak", "help": argparse.SUPPRESS}
            group.add_argument(_WEAK, dest=name, **weak)
    elif option.kind is list:
        group.add_argument(*flags, action="append", metavar=option.metavar, help=text)
    else:
        group.add_argument(*flags, type=option.kind, metavar=option.metavar, help=text)
