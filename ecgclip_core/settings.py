"""Frozen, typed settings, and components: settings that also name the code to run."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import PurePath
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, SecretStr, ValidationError, model_validator

from ecgclip_core.errors import InputError


class UnknownSettingError(InputError):
    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path  # in full, from the settings that were to be changed


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __iter__(self) -> Any:
        """The settings alone, without what a cached property has left."""
        fields = {name: self.__dict__[name] for name in type(self).__pydantic_fields__}
        return iter((fields | (self.__pydantic_extra__ or {})).items())

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other values, named by dotted paths such as `train.epochs`."""
        fields = type(self).model_fields
        values = dict(self)
        nested: dict[str, dict[str, Any]] = {}
        for path, value in changes.items():
            name, _, rest = path.partition(".")
            if name not in fields or (rest and not isinstance(getattr(self, name), Settings | Mapping)):
                raise UnknownSettingError(
                    f'{type(self).__name__} has no setting "{path}". {suggestion(name, fields)}', path
                )
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        try:
            for name, inner in nested.items():
                part = Component.named(values[name])
                try:
                    values[name] = part.changed(inner) if isinstance(part, Settings) else {**part, **inner}
                except UnknownSettingError as error:
                    raise UnknownSettingError(str(error), f"{name}.{error.path}") from None
            return type(self)(**values)
        except ValidationError as error:
            raise InputError(explained(error)) from None


class Component(Settings):
    """Settings with behaviour. A subclass is known by its class name, which is its `kind` in JSON."""

    kinds: ClassVar[dict[str, type[Component]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        taken = Component.kinds.get(cls.__name__)
        if taken and taken.__module__.startswith("ecgclip_core.") and taken.__module__ != cls.__module__:
            raise InputError(f"ecgclip has a component named {cls.__name__} already. Give your class another name.")
        Component.kinds[cls.__name__] = cls

    def __setstate__(self, state: dict[Any, Any]) -> None:
        # cloudpickle sends a script's class with each instance, and makes an empty stand-in for it each time.
        super().__setstate__(state)
        Component.kinds[type(self).__name__] = type(self)

    @staticmethod
    def named(value: Any) -> Any:
        """The component that a kind's name, or a mapping with a `kind`, describes. Anything else is returned as it is."""
        if isinstance(value, str):
            value = {"kind": value}
        if not (isinstance(value, Mapping) and "kind" in value):
            return value
        if value["kind"] not in Component.kinds:
            raise InputError(
                f'No component is named "{value["kind"]}". If it is your own, '
                "import the file that defines it first, as `ecgclip predict --code` does. "
                + suggestion(str(value["kind"]), Component.kinds)
            )
        return Component.kinds[value["kind"]](**{name: item for name, item in value.items() if name != "kind"})

    @model_validator(mode="wrap")
    @classmethod
    def _of_its_kind(cls, value: Any, validate: Callable[[Any], Self]) -> Self:
        return validate(Component.named(value))


def plain(value: Any) -> Any:
    """Settings as JSON values, from which the same settings can be validated again."""
    if isinstance(value, Settings):
        kind = {"kind": type(value).__name__} if isinstance(value, Component) else {}
        return kind | {name: plain(item) for name, item in value}
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, PurePath | SecretStr) else value


def key_of_settings(value: Any) -> Hashable:
    """Equal only for settings that do the same. Unlike `repr`, it tells two classes of one name apart."""
    if isinstance(value, Settings):
        has_state = value.__pydantic_private__ or vars(value).keys() - type(value).__pydantic_fields__.keys()
        return _Itself(value) if has_state else (type(value), key_of_settings(dict(value)))
    if isinstance(value, Mapping):
        return dict, key_of_settings(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), *map(key_of_settings, value)
    return (type(value), value) if isinstance(value, Hashable) else _Itself(value)


class _Itself:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    result: dict[str, Any] = {}
    for name, value in values.items():
        result |= flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) and value else {prefix + name: value}
    return result


def suggestion(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Known: {', '.join(names)}."


def explained(error: ValidationError) -> str:
    """A pydantic error in one line."""
    problems = []
    for problem in error.errors():
        where = ".".join(map(str, (error.title, *problem["loc"])))
        if problem["type"] == "value_error":
            problems.append(str(problem["ctx"]["error"]))
        elif problem["type"] == "extra_forbidden":
            problems.append(f"{where} is not a setting.")
        else:
            problems.append(f"{where}: {problem['msg']}, not {problem['input']!r}.")
    return " ".join(problems)
