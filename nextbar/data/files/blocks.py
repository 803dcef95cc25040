"""Tables that stand side by side under one header, each with its own dates, as Bloomberg's add-in writes them."""

from dataclasses import replace

from nextbar.data.files.aliases import field_of, is_named, key
from nextbar.data.files.columns import flat_layout, match_fields
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.rows import Row, date_columns
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.table import Layout, quoted
from nextbar.data.files.wide import refuse_measures, stated_closes, wide_layout
from nextbar.errors import InputError


def find_blocks(header: Row, below: list[Row], settings: Settings) -> list[range]:
    """The columns of each block, or none if there is only one. A block is a column of dates, then some numbers."""
    plain = {at for at, cell in enumerate(header) if key(cell) in ("date", "dates")}
    dated = date_columns(below, settings)
    if _names_fields(header) or "close" in settings.columns:
        # Among fields, a second column of dates with a name of its own is an expiry or the like.
        dated = [at for at in dated if at == dated[0] or not header[at] or not header[at - 1]]
    starts = sorted({*plain, *dated})
    spans = [range(at, end) for at, end in zip(starts, [*starts[1:], len(header)], strict=False)]
    blocks = [span for span in spans if any(looks_like_number(row[at]) for row in below for at in span[1:])]
    return blocks if len(blocks) > 1 else []


def block_layouts(header: Row, start: int, blocks: list[range], settings: Settings) -> list[Layout]:
    """Each block of closes under symbols, or the one block whose close is stated."""
    picked = stated_closes(header, settings)
    if settings.columns.get("close") and picked is None:
        return [_stated_block(header, start, blocks, settings)]
    names = [{at: header[at] for at in block[1:] if is_named(header[at])} for block in blocks]
    symbols = [name for block in names for name in block.values()]
    if not all(names) or len(set(symbols)) < len(symbols) or _names_fields(header):
        raise _side_by_side(header, blocks, settings)
    if picked is None:
        refuse_measures(symbols, settings)
    pairs = [(block, own) for block, own in zip(blocks, names, strict=True) if not picked or own.keys() & set(picked)]
    note = f"read {len(pairs)} tables of closes side by side, each with its own dates."
    return [replace(wide_layout(header, start, block[0], own, [], settings), notes=(note,)) for block, own in pairs]


def _stated_block(header: Row, start: int, blocks: list[range], settings: Settings) -> Layout:
    stated = match_fields(header, replace(settings, columns=dict.fromkeys(FIELDS, "") | dict(settings.columns)))
    block = next((block for block in blocks if stated["close"] in block), range(0))
    if not block or any(at >= blocks[0][0] and at not in block for at in stated.values()):
        raise _side_by_side(header, blocks, settings)
    own = [cell if at in block or at < blocks[0][0] else "" for at, cell in enumerate(header)]
    layout = flat_layout(own, start, [], replace(settings, columns={"date": str(block[0] + 1), **settings.columns}))
    note = f"read only columns {block[0] + 1} to {block[-1] + 1}, one of {len(blocks)} tables side by side."
    return replace(layout, notes=(*layout.notes, note))


def _names_fields(header: Row) -> bool:
    # LOW and C are tickers too.
    return any(field_of(cell) not in (None, "date") and not (cell.isupper() and len(cell) <= 4) for cell in header)


def _side_by_side(header: Row, blocks: list[range], settings: Settings) -> InputError:
    second = blocks[1]
    close = next((at for at in second if field_of(header[at]) == "close"), second[1])
    return InputError(
        f"it has {len(blocks)} tables side by side: column {second[0] + 1} ({quoted(header[second[0]])}) has dates of "
        "its own. Put each on a sheet named after its symbol, or read one. "
        + settings.remedy("columns", f"date={second[0] + 1} --column close={close + 1}")
    )
