"""Times Tutti beside its peers in interleaved rounds. Prints Markdown tables, and writes JSON and SVG plots."""

import argparse
import datetime
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cluster
import fabrics
import hosts
import machine
import many
import scaling
import service
import speed
import torch_backend
from commands import CommandFailed
from race import Setup
from report.plots import draw_plots
from report.results import KIB, MIB, Results, Section
from report.storage import BadResults, load, save
from report.tables import head_text, section_text, summary_text

# In the order in which they run. To add one, write a function that measures it and list it here.
SECTIONS: dict[str, Callable[[Setup], Section]] = {
    "all_reduce": speed.all_reduce,
    "zeros": speed.zeros,
    "burst": speed.burst,
    "short": speed.short,
    "collectives": speed.collectives,
    "shared": speed.shared,
    "tcp": speed.tcp,
    "tls": cluster.tls,
    "oversubscribed": speed.oversubscribed,
    "half": speed.half,
    "gloo": speed.gloo,
    "plugins": fabrics.plugins,
    "lanes": fabrics.lanes,
    "decode": speed.decode,
    "pytorch": torch_backend.pytorch,
    "sweep": scaling.sweep,
    "growth": scaling.growth,
    "scopes": scaling.scopes,
    "many": many.many,
    "timer": hosts.timer,
    "overlap": hosts.overlap,
    "start": hosts.start,
    "start_growth": cluster.start_growth,
    "idle": cluster.idle,
    "recovery": hosts.recovery,
    "elastic": hosts.elastic,
    "mesh": hosts.mesh,
    "service": service.service,
}
BUILD = Path(__file__).resolve().parent.parent / "build"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def sizes(text: str) -> list[int]:
    found = []
    for word in text.split(","):
        parts = re.fullmatch(r"([1-9][0-9]*)([KM]?)", word.upper())
        if parts is None:
            raise argparse.ArgumentTypeError(f"'{word}' is not a size such as 8, 16K or 4M")
        found.append(int(parts[1]) * {"": 1, "K": KIB, "M": MIB}[parts[2]])
    return found


def section_names(text: str) -> list[str]:
    for name in text.split(","):
        if name not in SECTIONS:
            raise argparse.ArgumentTypeError(f"there is no section '{name}'; choose from {', '.join(SECTIONS)}")
    return text.split(",")


def prefix_with(program: str) -> Callable[[str], Path]:
    def prefix(text: str) -> Path:
        if not Path(text, program).exists():
            raise argparse.ArgumentTypeError(f"'{text}' has no {program}")
        return Path(text).resolve()

    return prefix


def wheel_file(text: str) -> Path:
    if not text.endswith(".whl") or not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"'{text}' is not a wheel")
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--only", type=section_names, nargs="+", action="extend", metavar="SECTION", help=", ".join(SECTIONS))
    add("--sizes", type=sizes, default=[], help="only the rows of these sizes, such as 8,16K,4M")
    add("--quick", action="store_true", help="one round, of short timings")
    add("--rounds", type=positive, help="default: 5")
    add("--ranks", type=positive, default=2, help="default: 2")
    add("--json", type=Path, metavar="FILE", help="where to write the results; default: build/results/bench.json")
    add("--plots", type=Path, metavar="FOLDER", help="where to draw the plots; default: beside the results")
    add("--show", type=Path, metavar="FILE", help="measure nothing: print stored results, and with --plots draw them")
    add(
        "--prefix",
        type=prefix_with("bin/mpiexec"),
        action="append",
        default=[],
        help="another Open MPI, MPICH or Intel MPI",
    )
    add("--pytorch", type=prefix_with("bin/python"), metavar="PREFIX", help="an installation that has PyTorch")
    add("--wheel", type=wheel_file, metavar="FILE", help="Tutti's backend for that PyTorch, from ./dev wheel")
    add("--openssl", type=prefix_with("lib/libssl.so.3"), metavar="PREFIX", help="another OpenSSL 3 to time TLS with")
    add("--build", type=Path, default=BUILD, metavar="FOLDER", help="the Meson build to time; default: build")
    arguments = parser.parse_args()
    arguments.only = [name for names in arguments.only or [] for name in names]
    if arguments.show and (arguments.json or arguments.sizes or arguments.rounds or arguments.quick):
        parser.error("--show measures nothing, so it takes only --only and --plots")
    return arguments


def measure(arguments: argparse.Namespace, path: Path) -> Results:
    """Prints and stores each section as soon as it has it."""
    setup = Setup(
        build=arguments.build.resolve(),
        ranks=arguments.ranks,
        rounds=arguments.rounds or (1 if arguments.quick else 5),
        seconds=0.02 if arguments.quick else 0.05,
        sizes=tuple(arguments.sizes),
        prefixes=tuple(dict.fromkeys(arguments.prefix)),
        pytorch=arguments.pytorch,
        wheel=arguments.wheel,
        openssl=arguments.openssl,
    )
    settings = {"ranks": str(setup.ranks), "rounds": str(setup.rounds), "seconds": str(setup.seconds)}
    results = Results(datetime.date.today().isoformat(), machine.hardware(), machine.versions(setup), settings, {})
    print(head_text(results), flush=True)
    for name in (name for name in SECTIONS if name in (arguments.only or SECTIONS)):
        started = time.monotonic()
        section = results.sections[name] = SECTIONS[name](setup)
        if not (section.rows or section.text or section.notes):
            section.notes.append("It has no row of the chosen sizes.")
        print(section_text(section), flush=True)
        print(f"bench: {name} took {time.monotonic() - started:.0f} s\n", file=sys.stderr)
        save(results, path)
    print(f"bench: wrote {path}", file=sys.stderr)
    return results


def show(path: Path, only: list[str]) -> Results:
    results = load(path)
    if absent := [name for name in only if name not in results.sections]:
        raise BadResults(f"{path} has no section '{absent[0]}'")
    results.sections = {name: section for name, section in results.sections.items() if not only or name in only}
    print(head_text(results), *map(section_text, results.sections.values()), sep="\n")
    return results


def main() -> None:
    arguments = parse_arguments()
    if arguments.show:
        results, plots = show(arguments.show, arguments.only), arguments.plots
    else:
        path = arguments.json or arguments.build / "results/bench.json"
        results, plots = measure(arguments, path), arguments.plots or path.parent
    for plot in draw_plots(results, plots) if plots else ():
        print(f"bench: drew {plot}", file=sys.stderr)
    print(summary_text(results), end="")


if __name__ == "__main__":
    try:
        main()
    except CommandFailed as error:
        sys.exit(f"bench: this failed: {error}")
    except (BadResults, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
