"""The failures that a user can mend, each with the command's exit status."""


class MixcastError(Exception):
    """A failure whose message names the file, the cause and the mend."""

    exit_status = 1


class InputError(MixcastError, ValueError):
    """Bad data or settings. Running again unchanged will not help."""

    exit_status = 2


class TryAgainError(MixcastError):
    """Stale input, a locked store or no workers. The same run may succeed later."""

    exit_status = 75
