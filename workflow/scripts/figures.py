import pkgutil
import shutil
from pathlib import Path

from primafacie.pipeline.job import run_job
from primafacie.reporting.plots.style import save_figure
from primafacie.tables.writer import get_caveats, read_output_table

with run_job(snakemake):
    table_paths = {Path(path).stem: path for path in snakemake.input}
    tables = {name: read_output_table(path) for name, path in table_paths.items()}
    output = snakemake.output
    for (table_name, figure), png_path, pdf_path, csv_path in zip(
        snakemake.params.figures, output.png, output.pdf, output.csv, strict=True
    ):
        table = tables[table_name]
        caveats = get_caveats(*tables.values()) if table.is_empty() else ()
        save_figure(pkgutil.resolve_name(figure.draw), table, [png_path, pdf_path], caveats)
        shutil.copyfile(table_paths[table_name], csv_path)
