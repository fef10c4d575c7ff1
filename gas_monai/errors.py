"""Errors that a user can act on. Each message names the file, the cause and the remedy."""


class GasError(Exception):
    """Base of every expected failure; the command line prints it as one line."""


class MissingScaleError(GasError):
    """A slide whose µm/px is neither in its header nor given."""


class OtherRunError(GasError):
    """An output folder that holds a run of other data or settings."""


def expected_cause(error: BaseException) -> BaseException | None:
    """The GasError or OSError behind `error`, which MONAI's config parser and transforms wrap."""
    link: BaseException | None = error
    while link is not None and not isinstance(link, GasError | OSError):
        link = link.__cause__
    return link


def describe(error: BaseException) -> str:
    """One line for a person to read."""
    cause = expected_cause(error)
    if isinstance(cause, OSError) and cause.strerror:
        text = f"{cause.filename}: {cause.strerror}" if cause.filename else cause.strerror
    else:
        text = str(cause) if cause else f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())
