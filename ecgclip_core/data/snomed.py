"""SNOMED CT codes to classes. The tables are model-labelled and have not been clinically reviewed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ecgclip_core.errors import InputError

CodeMapping = dict[str, tuple[str, ...]]  # class -> codes
GivenMapping = dict[str, tuple[str | int, ...]] | Path  # the same, or a table with the columns `class` and `code`

SINUS_RHYTHM = "426783006"
HIGH_VOLTAGE = "55827005"

# NORM is exclusive: a record is NORM if it has no code but these.
CHAPMAN_MAPPING: CodeMapping = {
    "NORM": (SINUS_RHYTHM, "426177001", "427084000", "427393009"),
    "MI": ("164865005",),
    "STTC": ("164934002", "428750005", "429622005", "164931005", "164930006", "59931005", "111975006"),
    "CD": (
        *("59118001", "164909002", "698252002", "270492004", "195042002"),
        *("54016002", "27885002", "233917008", "74390002", "195060002"),
    ),
    "HYP": ("164873001", "89792004", "446358003", HIGH_VOLTAGE),
}

# The further codes of the PhysioNet/CinC Challenge 2021 that match a diagnostic statement of PTB-XL.
_CHALLENGE_CODES: CodeMapping = {
    "MI": ("57054005", "54329005", "164867002"),  # acute, anterior, old
    "STTC": (
        *("164861001", "413444003", "413844008"),  # ischaemia: unspecified, acute, chronic
        *("426434006", "425419005", "425623009"),  # anterior, inferior, lateral
        *("55930002", "704997005", "370365005"),  # ST changes, inferior ST depression, left ventricular strain
    ),
    "CD": (
        *("6374002", "733534002", "713427006"),  # bundle branch block: unspecified, complete left, complete right
        *("251120003", "713426002", "82226007"),  # incomplete left, incomplete right, diffuse
        *("445118002", "445211001"),  # left anterior and left posterior fascicular block
        *("426183003", "28189009", "204384007"),  # AV block: Mobitz II under two codes, congenital incomplete
    ),
    "HYP": (
        *("266249003", "195126007"),  # ventricular, atrial
        *("67741000119109", "446813000", "253352002"),  # left atrial enlargement, hypertrophy, abnormality
        *("253339007", "67751000119106"),  # right atrial abnormality, high voltage
    ),
}
CHALLENGE_MAPPING: CodeMapping = {
    name: codes + _CHALLENGE_CODES.get(name, ()) for name, codes in CHAPMAN_MAPPING.items()
}

# Known codes that belong to no superclass, as PTB-XL's rhythm and form statements belong to none.
_IN_NO_CLASS = {
    "atrial and junctional rhythms": "164889003 164890007 195080001 426749004 282825002 314208002 233892002 106068003 "
    "713422000 426761007 67198005 251166008 233896004 233897008 426664006 29320008 426648003 17366009 195101003",
    "ventricular rhythms": "61277005 49260003 81898007 164896001 111288001 164895002 425856008 50799005",
    "rate and sinus node": "426627000 74615001 698247007 65778007 5609005 60423000",
    "ectopic and escape beats": "284470004 427172004 63593006 17338001 251187003 251173003 251170000 13640000 "
    "426995002 251164006 251168009 11157007 164884008 75532003 251182009 251180001",
    "pacing": "10370003 251268003 251266004",
    "axis, rotation and leads": "39732003 47665007 251200008 251199005 251198002 61721007 251139008",
    "wave forms and intervals": "251146004 251147008 251148003 365413008 164947007 164917005 164951009 418818005 "
    "428417006 164942001 251259000 251205003 164912004 164921003 49578007 77867006 251223006 164937009",
    "clinical diagnoses": "53741008 84114007 368009 266257000",
}
NO_CLASS_CODES = frozenset(code for codes in _IN_NO_CLASS.values() for code in codes.split())


def read_mapping(given: GivenMapping | None, default: CodeMapping) -> CodeMapping:
    from ecgclip_core.data.labels import CODE, class_names, split_labels
    from ecgclip_core.data.tables import read_table

    if given is None:
        return default
    if isinstance(given, dict):
        pairs = [(name, str(code)) for name, codes in given.items() for code in codes]
    else:
        aliases = {"superclass": "class", "codes": "code", "snomed": "code", "snomed_ct": "code"}
        rows = read_table(given.expanduser(), ("class", "code"), aliases).select("class", "code").iter_rows()
        pairs = [(name, code) for name, cell in rows if name for code in split_labels(cell) or [""]]
    for name, code in pairs:
        if not CODE.fullmatch(code):
            raise InputError(f'The mapping gives "{code}" for {name}. A SNOMED CT code has 6 to 18 digits.')
    if not pairs:
        raise InputError("The mapping is empty. Give the SNOMED CT codes of at least one class.")
    names = class_names(name for name, _ in pairs)
    return {
        name: tuple(dict.fromkeys(code for of, code in pairs if of.casefold() == key)) for key, name in names.items()
    }


def classes_of(codes: Collection[str], mapping: CodeMapping) -> list[str]:
    return [
        name
        for name, members in mapping.items()
        if codes and (all if name == "NORM" else any)(code in members for code in codes)
    ]


def unmapped_codes(records: Iterable[Collection[str]], mapping: CodeMapping) -> dict[str, int]:
    """Codes that are neither in a class nor known to be in none, with the number of records that have each."""
    known = NO_CLASS_CODES.union(*mapping.values())
    return dict(Counter(code for codes in records for code in sorted(set(codes) - known)).most_common())


def mapping_notes(records: Sequence[Collection[str]], mapping: CodeMapping) -> tuple[str, ...]:
    notes = []
    if mapping in (CHAPMAN_MAPPING, CHALLENGE_MAPPING):
        notes.append("The mapping from SNOMED CT codes to classes is model-labelled and not clinically reviewed.")
    else:
        notes.append("The mapping from SNOMED CT codes to classes is the study's own.")
    hypertrophy = [found for codes in records if (found := set(codes).intersection(mapping.get("HYP", ())))]
    if by_proxy := hypertrophy.count({HIGH_VOLTAGE}):
        notes.append(f"HYP rests on high voltage, only a proxy, in {by_proxy:,} of its {len(hypertrophy):,} records.")
    if unmapped := unmapped_codes(records, mapping):
        notes.append(f"Codes that the mapping does not know, which count for no class: {len(unmapped):,}.")
    return tuple(notes)
