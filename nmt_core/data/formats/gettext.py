"""gettext's PO files."""

from babel.messages.pofile import PoFileError, read_po

from nmt_core.data.formats.reading import FUZZY, File, Reading, Texts


def read_gettext(file: File, reading: Reading) -> Texts:
    """The header names the translations' language. The messages are taken to be in the direction's other one."""
    try:
        catalog = read_po(reading.lines(file), abort_invalid=True, ignore_obsolete=True)
    except PoFileError as error:
        file.refuse(f"not a valid PO file ({error.line!r} is out of place).", error.lineno + 1)
    language = catalog.locale_identifier or reading.direction.target
    reading.by_position |= not catalog.locale_identifier
    other = reading.direction[reading.sides(file, [language])[0] is not None]
    for message in catalog:
        if not message.id:
            continue
        if message.fuzzy:
            reading.skipped[FUZZY] += 1
        elif isinstance(message.id, str):
            yield from reading.pick(file, {other: message.id, language: str(message.string or "")})
        else:
            forms = message.string or [""]
            # Of six forms, as in Arabic, the first is for zero.
            for original, form in zip(message.id, (forms[len(forms) == 6], forms[-1]), strict=True):
                yield from reading.pick(file, {other: original, language: form})
