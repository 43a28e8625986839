"""PTB-XL 1.0.3 (Wagner et al. 2020): folds 1-8 train, 9 validates, 10 tests."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ecgclip_core.data.published import PHYSIONET_CITATION, Published
from ecgclip_core.errors import DataAbsentError, InputError

if TYPE_CHECKING:
    import polars as pl

    from ecgclip_core.data.cohort import Split
    from ecgclip_core.data.listing import Listing

SUBCLASSES = (
    *("NORM", "AMI", "IMI", "LMI", "PMI", "ISCA", "ISCI", "ISC_", "NST_", "STTC"),
    *("CLBBB", "CRBBB", "ILBBB", "IRBBB", "IVCD", "LAFB/LPFB", "WPW", "_AVB"),
    *("LAO/LAE", "LVH", "RAO/RAE", "RVH", "SEHYP"),
)
SPLIT_SIZES: dict[Split, int] = {"train": 17_418, "validation": 2_183, "test": 2_198}
CITATIONS = (  # as PhysioNet asks: the data set, its paper, and PhysioNet
    "Wagner P, Strodthoff N, Bousseljot R, Samek W, Schaeffter T (2022). PTB-XL, a large publicly available "
    "electrocardiography dataset (version 1.0.3). PhysioNet, CC BY 4.0. https://doi.org/10.13026/kfzx-aw45",
    "Wagner P, Strodthoff N, Bousseljot R-D, Kreiseler D, Lunze FI, Samek W, Schaeffter T (2020). PTB-XL, a large "
    "publicly available electrocardiography dataset. Scientific Data 7, 154. https://doi.org/10.1038/s41597-020-0495-6",
    PHYSIONET_CITATION,
)
_COLUMNS = ("ecg_id", "patient_id", "age", "sex", "report", "scp_codes", "strat_fold", "filename_lr", "filename_hr")
_SUBGROUPS = ("site", "device", "nurse", "heart_axis", "validated_by_human")
_LABEL_TAIL = re.compile(r"Edit:|consensus label derived from")


def without_label_tail(report: str) -> str:
    """Some reports end in the record's label codes, which a model trained on reports must not see."""
    return _LABEL_TAIL.split(report, maxsplit=1)[0].strip()


def split_of_fold(fold: int) -> Split:
    return "test" if fold == 10 else "validation" if fold == 9 else "train"


class PtbXl(Published):
    name: str = "ptb-xl"

    landmark: ClassVar[str] = "ptbxl_database.csv"
    folder_names: ClassVar[str] = r"ptb[-_]?xl.*"
    rates_hz: ClassVar[tuple[int, ...]] = (100, 500)

    @property
    def title(self) -> str:
        return "PTB-XL"

    def listing(self, data_dir: Path | None, rate_hz: float) -> Listing:
        import polars as pl

        from ecgclip_core.data.cohort import SUPERCLASSES
        from ecgclip_core.data.listing import REGENERATE, Listing, generated_sizes

        rate = self.published_rate_hz(rate_hz)
        file_column = "filename_lr" if rate == 100 else "filename_hr"
        remedy = f"Fetch it: ecgclip data fetch ptb-xl --rate {rate}"
        folder = self.folder(data_dir, remedy)
        if not (folder / "scp_statements.csv").exists():
            raise DataAbsentError(f"PTB-XL lacks scp_statements.csv, which defines its classes. {remedy}")
        table = _database(folder / self.landmark)
        if table.is_empty():
            raise DataAbsentError(f"PTB-XL's {self.landmark} lists no record. {remedy}")
        labels = _labels(folder / "scp_statements.csv", table["scp_codes"])
        records = table.select(
            pl.col("ecg_id").cast(pl.String).alias("record"),
            pl.col("patient_id").cast(pl.String).alias("patient"),
            pl.col("strat_fold").replace_strict({fold: split_of_fold(fold) for fold in range(1, 11)}).alias("split"),
            (pl.lit(f"{folder}/") + pl.col(file_column) + ".hea").alias("file"),
            pl.Series("report", [without_label_tail(report) for report in table["report"].to_list()], dtype=pl.String),
            "age",
            pl.col("sex").replace_strict({0: "male", 1: "female"}, default=None),
            (labels["labels:superclass"].list.len() > 0).alias("scored"),
            *labels,
            pl.col("strat_fold").alias("fold"),
            *(pl.col(name).replace("", None) for name in _SUBGROUPS if name in table.columns),
        )
        generated = generated_sizes(folder)
        listed = dict(records["split"].value_counts().iter_rows())
        surplus = not generated and len(records) > sum(SPLIT_SIZES.values())
        return Listing(
            root=folder,
            records=records,
            tasks={"superclass": SUPERCLASSES, "subclass": SUBCLASSES},
            unlisted={split: max(0, size - listed.get(split, 0)) for split, size in (generated or SPLIT_SIZES).items()},
            remedy=REGENERATE if generated else remedy,
            synthetic=bool(generated),
            citation="" if generated else "\n".join(CITATIONS),
            notes=(f"This copy of PTB-XL lists {len(records):,} records, so it is not version 1.0.3.",) * surplus,
            patient_register="generated ptb-xl" if generated else "ptb-xl",
        )


def _database(path: Path) -> pl.DataFrame:
    """The table with its numbers read and checked, in the order of `ecg_id`."""
    import polars as pl

    from ecgclip_core.data.tables import read_table, to_numbers

    table = read_table(path, _COLUMNS)
    table = table.with_columns(
        pl.Series(name, to_numbers(table[name].to_list(), f"{path.name}, column {name},"), nan_to_null=True)
        for name in ("ecg_id", "patient_id", "strat_fold", "age", "sex")
    )
    rules = {
        "ecg_id": ((pl.col("ecg_id") % 1 == 0) & pl.col("ecg_id").is_first_distinct(), "a whole number of its own"),
        "patient_id": (pl.col("patient_id") % 1 == 0, "a whole number"),
        "strat_fold": (pl.col("strat_fold").is_between(1, 10) & (pl.col("strat_fold") % 1 == 0), "from 1 to 10"),
        "scp_codes": (pl.col("scp_codes").str.contains(r"^\{.*\}$"), "like {'NORM': 100.0}"),
    }
    for name, (rule, wanted) in rules.items():
        wrong = table.with_row_index("row", 1).filter(~rule.fill_null(False))
        if len(wrong):
            raise InputError(
                f"{path.name}, row {wrong['row'][0]} under the header: {name} must be {wanted}. "
                "Correct the row, or fetch the file again: ecgclip data fetch ptb-xl"
            )
    return table.cast({"ecg_id": pl.Int64, "patient_id": pl.Int64, "strat_fold": pl.Int64}).sort("ecg_id")


def _labels(path: Path, scp_codes: pl.Series) -> pl.DataFrame:
    """Each record's diagnostic statements, whatever their likelihood, and the classes that they belong to."""
    import polars as pl

    from ecgclip_core.data.listing import list_column
    from ecgclip_core.data.tables import read_table

    table = read_table(path, ("diagnostic_class", "diagnostic_subclass"))
    known = {
        code: {"labels:superclass": superclass, "labels:subclass": subclass, "statements": code}
        for code, superclass, subclass in table.select(pl.first(), "diagnostic_class", "diagnostic_subclass").rows()
    }
    cells = scp_codes.unique()
    codes = [re.findall(r"([\w/()]+)\W?\s*:", cell.upper()) for cell in cells.to_list()]
    if unknown := {code for held in codes for code in held} - set(known):
        raise InputError(f"{path.name} does not define {min(unknown)}. Fetch it again: ecgclip data fetch ptb-xl")
    diagnoses = [[known[code] for code in held if known[code]["labels:superclass"]] for held in codes]
    labels = pl.DataFrame(
        list_column(column, (sorted({diagnosis[column] for diagnosis in held}) for held in diagnoses))
        for column in ("labels:superclass", "labels:subclass", "statements")
    )
    return labels[scp_codes.replace_strict(cells, range(len(cells)), return_dtype=pl.Int64)]
