"""The notices of how traces were read, chosen and written. None puts a pass in doubt."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ..wording import first_few
from .entry import entry, fixed

_ROWS = "Each row is read as a trace; if each column is one, add --transpose."

# Files.


@entry("A scope's file has fewer segments than the scope was set to.")
def sequence_aborted(path: Path, held: int, wanted: int) -> str:
    return f"{path} holds {held:,} of the {wanted:,} segments that the scope was set to."


@entry("The last frame of a FastFrame file sums up the others, and is left out.")
def summary_frame(path: Path) -> str:
    return f"The last frame of {path} is the mean or the envelope of the others, and is left out."


@entry("A Rohde & Schwarz CSV lacks its file of settings.")
def no_settings(path: Path, settings: Path) -> str:
    return (
        f"Without {settings.name} beside it, {path} has no time base, and is read as one "
        "acquisition."
    )


@entry("Rows were deleted from an OpenTitan database.")
def trace_ids_missing(path: Path, count: int) -> str:
    return (
        f"{path} lacks {count:,} trace_id(s). Its own columns are right, but labels from another "
        "file must lack those rows too."
    )


@entry("The traces of an OpenTitan database are from several places on the chip.")
def probe_moved(path: Path) -> str:
    return (
        f"The probe moved during {path}; see its columns x_pos and y_pos. Places that do not leak "
        "can drown one that does, so test each with --traces A:B."
    )


@entry("A .trs holds more traces than it announces.")
def more_traces(path: Path, announced: int, held: int) -> str:
    return f"{path} announces {announced:,} traces, but holds {held:,}. All of them are read."


@entry("The unnamed data of a .trs are taken as plaintext and ciphertext.")
def data_field_assumed(path: Path) -> str:
    return (
        f"The 32 data bytes of {path} are taken as plaintext and ciphertext. If they are not, say "
        "what they are with --field NAME=OFFSET:LENGTH."
    )


@entry("A scope's export has fewer samples than its record.")
def short_record(path: Path, count: int, recorded: float) -> str:
    return f"{path} has {count:,} samples of a record of {recorded:,.0f}. Is it cut short?"


@entry("A table's first column counts its rows, and is left out.")
def index_column(path: Path) -> str:
    return f"The first column of {path} counts its rows, and is left out."


@entry("A table's first column is time, and is left out.")
def time_column(path: Path) -> str:
    return (
        f"The first column of {path} is time, and is left out. Each row is a trace, unless "
        "--transpose makes each column one."
    )


@entry("A table's first row numbers its columns, and is left out.")
def numbered_header(path: Path) -> str:
    return f"The first row of {path} numbers its columns, and is left out."


@entry("Segments of a ChipWhisperer project wrote over each other.")
def segments_share_a_file(project: Path, file: str, counts: Sequence[int]) -> str:
    return (
        f"{len(counts)} segments of {project}, with {sum(counts):,} traces, name one file, {file}. "
        f"Its {counts[-1]:,} traces are read once; the rest are gone."
    )


@entry("The disabled segments of a ChipWhisperer project are left out.")
def segment_disabled(project: Path, counts: Sequence[int], read: int) -> str:
    return (
        f"{project} has {len(counts)} disabled segment(s), whose {sum(counts):,} traces are left "
        f"out; {read:,} are read. To use them, set `enabled` to True in the .cwp."
    )


@entry("--channel chose a column that bears another number.")
def channel_by_position(source: object, channel: int, chosen: str) -> str:
    return f"--channel {channel} counts the columns of {source}, and is '{chosen}'."


@entry("Each column of an array is read as a trace.")
def transposed(path: Path, array: str, fitted: str) -> str:
    return f"Each column of '{array}' in {path} is read as a trace, to fit '{fitted}'."


@entry("A square array does not show which way its traces lie.")
def square(path: Path) -> str:
    return f"{path} is square. {_ROWS}"


@entry("A MATLAB array does not show which way its traces lie.")
def rows_assumed(path: Path, rows: int, columns: int) -> str:
    return f"{path} is {rows:,} x {columns:,}. {_ROWS}"


@entry("An array or a file cannot be the column that it is named for, or a column is no sample.")
def column_left_out(column: str, cause: object = "", *, of_samples: Path | None = None) -> str:
    if of_samples:
        return f"Titled unlike the samples of {of_samples}, and so not among them: {column}."
    return f"There is no column '{column}': {cause}"


@entry("A zarr column lacks chunks, which are read as zeros.")
def absent_chunks(path: Path, column: str, count: int, row: int) -> str:
    return (
        f"'{column}' in {path} lacks {count:,} chunk(s), the first at row {row:,}. Zarr writes "
        "none that is all zeros, so they are read as zeros. If that is wrong, copy it again."
    )


@entry("A file beside the traces is taken as a column.")
def column_file(path: Path, column: str) -> str:
    return f"{path} is taken as the column '{column}'."


# Several files.


@entry("The files are read in another order than was given.")
def files_reordered(first: Path) -> str:
    return f"The files are read in natural order, not as given: {first} comes first."


@entry("Some of a folder's files are not read as traces.")
def files_left_out(folder: Path, names: Collection[str]) -> str:
    return f"Not read as traces, in {folder}: {first_few(names, 3)}."


@entry("Files that are named unlike the rest are read too.")
def unlike_files(folder: Path, names: Collection[str]) -> str:
    odd = first_few(names, 3)
    return f"Named unlike the other files of {folder}, but read as traces too: {odd}."


@entry("One of a campaign's stores is missing.")
def missing_store(path: Path) -> str:
    return f"{path} is missing from the campaign, and so are its traces."


@entry("Columns that only some files have are left out.")
def columns_differ(name: str, columns: Iterable[str]) -> str:
    return f"Not all files of {name} have the same {', '.join(sorted(columns))}: left out."


@entry("The files differ in gain or offset, and are read in volts.")
def scales_differ(part: str, first: str) -> str:
    return (
        f"{part} has another gain or offset than {first}, so all samples are read in volts. Groups "
        "taken at different settings can differ for that alone."
    )


@entry("The files differ in their type of sample.")
def types_differ(part: str, part_type: object, first: str, first_type: object) -> str:
    return (
        f"{part} holds {part_type} and {first} {first_type}. Their values are taken as they are: "
        "check that they share one scale."
    )


@entry("The files were aligned or filtered apart.")
def processing_differs(part: str, first: str) -> str:
    return (
        f"{part} was not aligned or filtered as {first} was. Groups can differ for that alone, "
        "which is a false leak: process all the traces in one run."
    )


# Groups and selections.


@entry("The groups were found from an input that repeats.")
def groups_found(column: str, fixed: int, others: int, *, both_fixed: bool) -> str:
    # Reports quote this, so it leaves out the value, which may be the key or give it away.
    return (
        f"Group 0 is the {fixed:,} traces with the same {column}. Group 1 is the {others:,} "
        f"with {'another' if both_fixed else 'other values'}."
    )


@entry("Two values of the labels were picked as the groups.")
def groups_picked(first: str, second: str, n_first: int, n_second: int, left_out: int) -> str:
    return (
        f"Group 0 is the {n_first:,} traces with {first}, and group 1 the {n_second:,} with "
        f"{second}." + f" The other {left_out:,} are left out." * bool(left_out)
    )


@entry("The traces of a fixed input are left out.")
def fixed_group_left_out(column: str, left_out: int, used: int) -> str:
    return (
        f"{left_out:,} traces share one {column}, so all their leaks would count towards any one "
        f"variable. Only the other {used:,} are used."
    )


@entry("A range reaches past the end of the set.")
def range_shortened(name: str, asked: str, end: int) -> str:
    return f"{asked} ends at {end}, as {name} does."


@entry("--skip leaves traces out.")
def traces_skipped(name: str, skip: str, count: int, total: int) -> str:
    return f"--skip {skip} leaves out {count:,} of the {total:,} traces of {name}."


@entry("The last sum has fewer samples than the others.")
def short_sum(place: str, count: int, width: int) -> str:
    return f"The last sum covers {place}: {count}, not {width}."


# What was done to the samples.

warped = fixed(
    "warped",
    "These traces were warped by elastic alignment, and warping can lower a leak's order: a leak "
    "found in them is real, but the device may leak only at a higher order.",
)
rectified = fixed(
    "rectified",
    "The absolute value of these traces was taken, which can lower a leak's order, or hide a leak "
    "that lies in the sign.",
)
samples_rounded = fixed("samples_rounded", "A .trs holds float32 at most, so samples were rounded.")


@entry("Each trace is the mean of several measurements.")
def averaged(name: str, n_traces: int, repeats: int) -> str:
    return (
        f"Each trace of {name} is the mean of {repeats:,} measurements, so {n_traces:,} traces "
        f"took {n_traces * repeats:,} measurements. The trace count of a test on them is no "
        "security level, and neither is that number: an attacker cannot repeat the masks to "
        "average the noise away."
    )


@entry("Only a store keeps the name of the traces' cipher.")
def cipher_lost(path: Path, cipher: str) -> str:
    return (
        f"{path} cannot record that its traces are of {cipher}. Name the cipher in each variable, "
        "as in present.sbox:0, or plain sbox:0 will mean AES's."
    )


@entry("A .npy cannot keep the gain, the offset and the sample interval.")
def scale_lost(gain: float, offset: float, interval: float | None) -> str:
    volts = f"volts = {gain:g} x code {0 - offset:+g}"
    every = f", every {interval:g} s" if interval else ""
    return f"A .npy has no place for the scale: {volts}{every}."
