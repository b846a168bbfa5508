"""The command's arguments, and what each subcommand does."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from pytest_setshift.core.errors import InputError, SetshiftError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.core.text import printable
from pytest_setshift.engine.folder import RunFolder, find_run
from pytest_setshift.formats.report import Report, read_report
from pytest_setshift.gate.baseline import read_baseline
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.report import terminal, verdict
from pytest_setshift.report.contrast import FACTORS, contrasts
from pytest_setshift.report.files import check_writable, would_replace_a_complete_one, write_report
from pytest_setshift.report.views import all_views


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 1 if `compare` finds a regression, and with 2 on bad input."""
    arguments = _parser().parse_args(argv)
    protect_environment()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.command(arguments) or 0)
    except SetshiftError as error:
        print(printable(f"setshift: {error}"), file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("setshift", description="Tools around pytest-setshift.")
    parser.add_argument("--version", action="version", version=version("pytest-setshift"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="write a starter domain, agent and test file")
    init.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="FOLDER")
    init.add_argument(
        "--tools",
        type=Path,
        metavar="SOURCE",
        help="module:attribute, an mcp.json, or definitions in JSON",
    )
    init.add_argument("--scenarios", type=Path, metavar="FILE", help="draft a test of these")
    init.set_defaults(command=_init)

    runs = argparse.ArgumentParser(add_help=False)
    runs.add_argument(
        "--dir", type=Path, help="where runs are kept (default: the nearest .setshift)"
    )

    scenarios = commands.add_parser(
        "scenarios", parents=[runs], help="write a scenario file from logs or a run"
    )
    scenarios.add_argument("sources", nargs="+", metavar="LOG", help="JSON or JSON Lines, or a RUN")
    scenarios.add_argument(
        "-o", "--output", type=Path, default=Path("scenarios.yaml"), metavar="FILE"
    )
    scenarios.add_argument("--limit", type=int, metavar="N", help="default: 20, or all of a run")
    scenarios.add_argument("--error", metavar="REGEX", help="matches the answers of failed calls")
    scenarios.add_argument("--force", action="store_true", help="write over FILE")
    scenarios.set_defaults(command=_scenarios)

    check = commands.add_parser("check", help="validate a domain, and show what an agent sees")
    check.add_argument("domain", metavar="DOMAIN", help="a YAML file or a built-in name")
    check.set_defaults(command=_check)

    run = argparse.ArgumentParser(add_help=False, parents=[runs])
    run.add_argument("run", metavar="RUN", help="a run's name or folder, or last")

    report = commands.add_parser("report", parents=[run], help="print or write a run's report")
    report.add_argument(
        "-o", "--output", type=Path, action="append", metavar="FILE", help=".json, .md, .html, .csv"
    )
    report.set_defaults(command=_report)

    show = commands.add_parser("show", parents=[run], help="print one conversation")
    for flag, noun in _path_flags().items():
        show.add_argument(f"--{flag}", metavar=noun.upper())
    show.add_argument("--replicate", type=int, default=0, metavar="N", help="from 0")
    show.add_argument("--turn", type=int, metavar="N", help="only this turn, from 1")
    show.add_argument("--study", metavar="ID", help="where a run has several")
    show.set_defaults(command=_show)

    compare = commands.add_parser("compare", help="gate NEW against OLD, or contrast within one")
    compare.add_argument("old", type=Path, metavar="OLD.json")
    compare.add_argument("new", type=Path, nargs="?", metavar="NEW.json")
    compare.add_argument("--by", choices=FACTORS, help="paired differences within one report")
    compare.add_argument("--exact", action="store_true", help="any worsening fails")
    compare.set_defaults(command=_compare)

    bridge = commands.add_parser("mcp-bridge", help="serve a turn's MCP address over stdio")
    bridge.add_argument("url", nargs="*", metavar="URL", help="default: $SETSHIFT_MCP_URL")
    bridge.set_defaults(command=_bridge)
    return parser


def _init(arguments: argparse.Namespace) -> None:
    from pytest_setshift.cli.init import init

    _print([init(arguments.folder, arguments.tools, arguments.scenarios)])


def _scenarios(arguments: argparse.Namespace) -> None:
    from pytest_setshift.cli.scenarios import from_logs, from_run

    options = {"limit": arguments.limit, "error": arguments.error, "force": arguments.force}
    first, *others = arguments.sources
    if not others and _is_run(first, arguments):
        _print(from_run(*_open(first, arguments), arguments.output, **options))
    else:
        _print(from_logs(list(map(Path, arguments.sources)), arguments.output, **options))


def _is_run(source: str, arguments: argparse.Namespace) -> bool:
    if Path(source).is_file():
        return False
    folders = (Path(source), _runs_folder(arguments) / source)
    return source == "last" or any((folder / "report.json").is_file() for folder in folders)


def _check(arguments: argparse.Namespace) -> None:
    from pytest_setshift.cli.check import check

    _print([check(arguments.domain)])


def _report(arguments: argparse.Namespace) -> None:
    folder, report = _open(arguments.run, arguments)
    for path in arguments.output or []:
        check_writable(path)
        if would_replace_a_complete_one(report, path):
            raise InputError(
                f"{path} is a complete report, and this one is partial. Name another file."
            )
        write_report(report, folder, path)
        _print([f"report: {path}"])
    if not arguments.output:
        _print(
            terminal.summary(report)
            + (verdict.in_terminal(report, report.gate) if report.gate else [])
        )


def _show(arguments: argparse.Namespace) -> None:
    from pytest_setshift.report.show import show

    folder, report = _open(arguments.run, arguments)
    typed = {flag: getattr(arguments, flag) for flag in _path_flags()}
    paths = {flag: path for flag, path in typed.items() if path is not None}
    study, replicate, turn = arguments.study, arguments.replicate, arguments.turn
    _print(show(report, folder, study=study, paths=paths, replicate=replicate, turn_number=turn))


def _path_flags() -> dict[str, str]:
    return {view.path_flag: view.path_noun for view in all_views().values()}


def _compare(arguments: argparse.Namespace) -> int:
    if bool(arguments.new) == bool(arguments.by):
        raise InputError("give two reports, or one report and --by.")
    if arguments.by:
        if not (found := contrasts(read_report(arguments.old), arguments.by)):
            raise InputError(f"no two results in {arguments.old} differ in {arguments.by} alone.")
        _print(terminal.comparison(found))
        return 0
    report = read_report(arguments.new)
    if report.detect and arguments.exact:
        raise InputError(f"{arguments.new} was made with --setshift-detect, so leave out --exact.")
    baseline = read_baseline(arguments.old, exact=arguments.exact, detect=report.detect)
    gate = run_gate(baseline, report, name=str(arguments.old), exact=arguments.exact)
    _print(verdict.in_terminal(report, gate, in_full=True))
    return 0 if gate.passed else 1


def _bridge(arguments: argparse.Namespace) -> object:
    from pytest_setshift.agents.mcp.bridge import main as bridge

    return bridge(arguments.url)


def _open(run: str, arguments: argparse.Namespace) -> tuple[RunFolder, Report]:
    folder = find_run(run, _runs_folder(arguments), Path())
    return folder, read_report(folder.report)


def _runs_folder(arguments: argparse.Namespace) -> Path:
    above = (folder / ".setshift" for folder in (Path.cwd(), *Path.cwd().parents))
    return Path(arguments.dir or next(filter(Path.is_dir, above), ".setshift"))


def _print(lines: Sequence[str]) -> None:
    try:
        print(printable("\n".join(lines)).rstrip("\n"), flush=True)
    except BrokenPipeError:  # as after `| head`. The exit status must still be the verdict
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
