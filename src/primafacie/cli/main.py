"""The `primafacie` subcommands. Each imports its dependencies when called, so that `--help` is fast."""

import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from primafacie import __version__
from primafacie.errors import UserError

if TYPE_CHECKING:
    from primafacie.config.study import StudyConfig

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
ConfigFiles = Annotated[
    list[Path],
    typer.Argument(
        default_factory=list,
        metavar="--configfile FILE",
        help="Overrides config/config.yaml, as with snakemake.",
        show_default=False,
    ),
]
DeleteOption = Annotated[bool, typer.Option("--delete", help="Delete what is listed. This cannot be undone.")]


class _ConfigFileCommand(TyperCommand):
    """Accepts snakemake's `--configfile A B` as positional arguments, since options take one value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        arguments = [
            argument.removeprefix("--configfile=") for argument in args if argument != "--configfile"
        ]
        return super().parse_args(ctx, arguments)


def _load_study(config_files: list[Path]) -> StudyConfig:
    # Importing the registry adds the config classes of its backends to the catalogue.
    import primafacie.models.registry  # noqa: F401
    from primafacie.config.loading import load_study

    return load_study(config_files)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _parse_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Audit what vision-language models conclude from appearance. Run a study itself with `snakemake`."""


@app.command()
def init(directory: Path) -> None:
    """Create a study directory with a config, editable tables and the SLURM profile."""
    from primafacie.cli.init import create_study

    print(*(directory / name for name in create_study(directory)), sep="\n")
    print(
        f"\nEdit {directory / 'config/config.yaml'}, "
        f"then run `primafacie plan` and `snakemake` in {directory}."
    )


@app.command(cls=_ConfigFileCommand)
def plan(
    config_files: ConfigFiles,
    pilot: Annotated[
        Path | None, typer.Option(help="A finished pilot's results_dir, to propose face counts from.")
    ] = None,
) -> None:
    """Show what a run would compute and reuse, and its estimated cost."""
    from primafacie.cli.dry_run import execute_dry_run
    from primafacie.cli.plan import format_face_counts, format_plan

    study = _load_study(config_files)
    proposal = [format_face_counts(study, pilot.expanduser())] if pilot else []
    print(format_plan(study, execute_dry_run(config_files)), *proposal, sep="\n\n")


@app.command(cls=_ConfigFileCommand)
def benchmark(
    config_files: ConfigFiles,
    judge: Annotated[list[str] | None, typer.Option(help="Only this judge. May be repeated.")] = None,
    images: Annotated[
        int | None, typer.Option(min=4, max=500, help="Images for each timing; 48 on a GPU and 4 on a CPU.")
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Run here, even if SLURM is installed.")] = False,
) -> None:
    """Time each judge's two engines, check that they agree, and record the rates for `plan`."""
    from primafacie.cli.benchmark import run_benchmarks

    is_usable = run_benchmarks(_load_study(config_files), config_files, judge or [], images, is_local=local)
    raise typer.Exit(int(not is_usable))


@app.command(cls=_ConfigFileCommand)
def doctor(config_files: ConfigFiles) -> None:
    """Check the config, access to the models, the SLURM settings and free space."""
    from primafacie.cli.doctor import run_checks
    from primafacie.cli.dry_run import execute_dry_run

    has_failed = False
    for check in run_checks(_load_study(config_files), execute_dry_run(config_files)):
        print(f"{check.status:4}  {check.subject}: {check.message}")
        has_failed |= check.status == "FAIL"
    raise typer.Exit(int(has_failed))


@app.command(cls=_ConfigFileCommand)
def store(config_files: ConfigFiles) -> None:
    """Show the store's size."""
    from primafacie.cli.prune import format_store_usage

    print(format_store_usage(_load_study(config_files).store))


@app.command(cls=_ConfigFileCommand)
def prune(
    config_files: ConfigFiles,
    delete: DeleteOption = False,
) -> None:
    """List the store entries that no study refers to."""
    from primafacie.cli.prune import plan_pruning

    print(prune_plan := plan_pruning(_load_study(config_files)))
    if not prune_plan:
        print("There is nothing to prune.")
    elif delete:
        prune_plan.delete()
        print("Deleted.")
    else:
        print("Nothing was deleted. To delete the above, add --delete.")


@app.command(cls=_ConfigFileCommand)
def forget(
    study: Annotated[str, typer.Argument(help="Its ID, as `prune` lists it, or its results_dir.")],
    config_files: ConfigFiles,
) -> None:
    """Remove a study from the store's records, so that `prune` no longer keeps its entries."""
    from primafacie.pipeline.study_records import forget_study

    record = forget_study(_load_study(config_files).store, study)[0]
    print(
        f"Forgot {record.results_directory or record.path}. Its work stays until `primafacie prune --delete`."
    )


@app.command(cls=_ConfigFileCommand)
def discard(
    judge: Annotated[str, typer.Argument(help="Its name in the catalogue.")],
    config_files: ConfigFiles,
    delete: DeleteOption = False,
) -> None:
    """List one judge's stored answers and replies. If deleted, the next run recomputes them."""
    from primafacie.cli.discard import find_judge_outputs

    outputs = find_judge_outputs(_load_study(config_files), judge)
    if not outputs.entry_counts:
        print(f"The store has no answers or replies of {judge}.")
        return
    print(outputs)
    if delete:
        outputs.delete()
        print(f"Deleted. Each study on this store asks {judge} again in its next run.")
    else:
        print("Nothing was deleted. To delete the above, add --delete.")


@app.command()
def rebuild(bundle: Path, directory: Path) -> None:
    """Rebuild every table and figure from a reviewer's bundle, in a new directory."""
    from primafacie.cli.dry_run import build_snakemake_command
    from primafacie.pipeline.bundle import CONFIG, find_changed_tables, unpack_bundle
    from primafacie.pipeline.provenance import list_version_mismatches

    unpack_bundle(bundle, directory)
    command = [
        *build_snakemake_command([Path(CONFIG)]),
        "--cores",
        "all",
        "--config",
        "store_dir=results/store",
    ]
    # `--quiet all` would also hide the reason for a failure.
    command += ["--nocolor", "--quiet", "progress", "rules", "host"]
    result = subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if result.returncode:
        raise UserError(f"The rebuild in {directory} failed:\n{result.stdout.strip()}")
    table_count, changed_names = find_changed_tables(directory, directory / "results")
    print(f"{table_count - len(changed_names)} of {table_count} tables are identical to the published ones.")
    for name in changed_names:
        print(f"Differs: {name}")
    if changed_names and (requirements := list_version_mismatches(directory)):
        print(
            f"The bundle was made with other versions. For the same bytes, install {' '.join(requirements)}"
        )
    print(f"The report is at {directory / 'results/report.html'}")
    raise typer.Exit(int(bool(changed_names)))


@app.command("import-faces")
def import_faces(
    layout: Literal["folders", "hub"],
    source: Path,
    manifest: Path,
    judged_only: Annotated[bool, typer.Option("--judged-only", help="Only the judged attributes.")] = False,
) -> None:
    """Write a manifest from the released StylisticBias images: the authors' directories, or the hub's."""
    from primafacie.audits.faces.sources.importers import import_directories, import_hub_release

    if manifest.exists():
        raise UserError(f"The manifest {manifest} exists already. Choose a new path.")
    importer = import_directories if layout == "folders" else import_hub_release
    print(importer(source, manifest, _load_study([]).faces.attributes, judged_only=judged_only))


def main() -> None:
    """Run the command line. A `UserError` is printed without a traceback, and exits with status 1."""
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
