"""The check of options that count something."""


def require_count(name: str, value: int | None, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but got {value!r}.")
