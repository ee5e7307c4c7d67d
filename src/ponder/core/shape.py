"""Checking what a model wrote against a Python type or a JSON Schema."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, get_args, get_origin

from pydantic_core import SchemaValidator, ValidationError, core_schema

from ponder.core.codec import Fields, decode, dumps, encode, plain
from ponder.core.core_schemas import other_names, spare_instances
from ponder.core.errors import ToolError, UsageError, describe_for_model
from ponder.core.messages import Json
from ponder.core.schema import KINDS, map_children, tidy
from ponder.core.withheld import MASK, Masked, is_whole

MAX_PROBLEMS = 5
MAX_EXACT = 2**53  # a float holds every whole number up to this one

_CORE_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_DATES = {"date": "2030-01-31", "date-time": "2030-01-31T09:30:00", "time": "09:30:00"}
_NOT_FINITE = re.compile(r"\s*[-+]?(s?nan|inf|infinity)\s*", re.IGNORECASE)
_NUMERIC = re.compile(r"\s*[-+]?[\d.]+\s*")


class ValidatorError(ToolError):
    """A parameter's validator raised what pydantic does not catch. That is this error's cause."""


class Shape:
    """A Python type or a JSON Schema, which values are validated against and restored as."""

    finite = False
    """Whether to refuse NaN and infinity."""

    whole = False
    """Whether to refuse a stand-in for something that was not stored, such as a secret's mask."""

    def __init__(self, source: Any, *, restore_only: bool = False) -> None:
        """With `restore_only`, any type will do, since nothing is validated against it."""
        self.source = source
        self._is_schema = isinstance(source, dict)
        self._is_plain = self._is_schema or _is_json(source)
        if not restore_only:
            self._check = _schema_check(self.schema) if self._is_schema else self._type_check
            _ = self._is_schema or self._validator  # a bad type is reported where it is given

    @cached_property
    def schema(self) -> Json:
        """The JSON Schema that a model is shown."""
        if self._is_schema:
            return tidy(self.source)
        from pydantic import PydanticUserError

        try:
            return tidy(self._adapter.json_schema())
        except PydanticUserError as error:
            raise UsageError(f"{self.source!r} has no JSON Schema: {error.message}") from error

    def validate(self, value: Any) -> Any:
        """Convert what a model wrote, or raise a `ToolError` that tells it what is wrong.

        Objects within the value were validated when they were made, and are taken as they are.
        """
        mender = _Mender(self)
        value = mender.mend(value, self.schema, "")
        if mender.problems:
            raise _problems(mender.problems)
        if mender.has_objects and not self._is_schema:
            return self._type_check(value, self._sparing)
        return self._check(value)

    def accept(self, value: Any) -> Any:
        """Validate what a tool returned, for storing. Objects in it are taken as they are."""
        if self._is_plain or not self._restorer.validates:
            return value
        from ponder.core.returned import validate_returned

        try:
            validator = self._sparing
        except Exception:  # pydantic does not know the type, so there are no validators
            return value
        return validate_returned(value, validator.validate_python)

    def accept_stored(self, data: Any) -> Any:
        """As `accept`, for a value in its stored form."""
        if self._is_plain or not self._restorer.validates:
            return decode(data)
        value = self._restorer.guess(data)
        return value if isinstance(value, Fields) else self.accept(value)

    def restore(self, data: Any) -> Any:
        """Rebuild a stored value as this type, without running its validators again.

        Data that does not fit the type comes back as plain data.
        """
        return decode(data) if self._is_plain else self._restorer.restore(data)

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(self.source)
        except PydanticUserError as error:
            raise UsageError(f"{self.source!r} can't be validated: {error.message}") from error

    @cached_property
    def _other_names(self) -> Mapping[str, list[str]]:
        return {} if self._is_plain else other_names(self._adapter.core_schema)

    @cached_property
    def _validator(self) -> Any:
        return self._adapter.validator

    @cached_property
    def _restorer(self) -> Any:
        from ponder.core.restore import Restorer

        return Restorer(self.source)

    @cached_property
    def _sparing(self) -> SchemaValidator:
        return SchemaValidator(spare_instances(self._adapter.core_schema), _use_prebuilt=False)

    def _type_check(self, value: Any, validator: SchemaValidator | None = None) -> Any:
        try:
            return (validator or self._validator).validate_python(value)
        except ValidationError as error:
            # A strict type takes a date or an enum from JSON text, but not from a Python string.
            if any(e["type"].endswith(("_type", "is_instance_of")) for e in error.errors()):
                with suppress(ValueError):
                    return self._validator.validate_json(dumps(plain(encode(value))))
            found = ((".".join(map(str, e["loc"])), e["msg"][:200]) for e in error.errors())
            raise _problems(f"{at}: {text}".removeprefix(": ") for at, text in found) from error


class Parameters(Shape):
    """A function's parameters, as a pydantic model that has a field for each."""

    finite = True  # NaN is neither above nor below any amount, so it would pass an approval check
    whole = True

    def __init__(
        self,
        model: Any,
        names: Mapping[str, str],
        aliases: Mapping[str, str],
        fixed: Collection[str],
    ) -> None:
        """`names` maps fields to parameters, and `aliases` parameters to what a model calls them.

        The parameters in `fixed` have their values already, and a model may not give them.
        """
        super().__init__(model)
        self._names, self._aliases, self._fixed = names, aliases, fixed

    def validate(self, value: Json) -> Json:
        """Return the keyword arguments for a call, or raise a `ToolError` for the model."""
        for name in self._fixed:
            if name in value:
                raise ToolError(f"{name}: There is no such parameter")
        if self._aliases:
            value = {self._aliases.get(name, name): item for name, item in value.items()}
        try:
            valid = super().validate(dict(value))
        except (ToolError, UsageError):
            raise
        except Exception as error:  # it fails the call, as the tool's own exception would
            raise ValidatorError(describe_for_model(error)) from error
        fields = valid.__dict__
        return (valid.__pydantic_extra__ or {}) | {n: fields[key] for key, n in self._names.items()}


class Scalars(Shape):
    """Parameters that are all text, numbers or booleans, which most tools' are.

    It behaves as `Parameters` does, without the tenth of a second that pydantic takes to load.
    """

    finite = whole = True

    def __init__(self, schema: Json) -> None:
        """`schema` is an object's, in which each property has a `type` and may have a `default`."""
        fields = {}
        for name, field in schema["properties"].items():
            kind: Any = {"type": _CORE_TYPES[field["type"]]}
            if "default" in field:
                kind = core_schema.with_default_schema(kind, default=field["default"])
            fields[name] = core_schema.typed_dict_field(kind, required="default" not in field)
        config = core_schema.CoreConfig(allow_inf_nan=False, extra_fields_behavior="forbid")
        self.schema = schema
        self._validator = SchemaValidator(core_schema.typed_dict_schema(fields, config=config))
        self._sparing = self._validator
        super().__init__(dict)


class _Mender:
    """Mends a model's slips in typing where nothing can be lost, as in "2" for 2.

    It reports the conversions that pydantic would make at the cost of the value's meaning.
    """

    __slots__ = ("has_objects", "problems", "shape")

    def __init__(self, shape: Shape) -> None:
        self.shape, self.has_objects = shape, False
        self.problems: list[str] = []

    def mend(self, value: Any, schema: Any, path: str) -> Any:
        if type(value) is Fields:
            value = self._revive(value)
        if isinstance(value, Masked) and not self.shape.whole:
            value = str.__str__(value)
        kind = KINDS.get(type(value))
        if kind is None:
            self.has_objects = True
            if self.shape.whole and not is_whole(value):
                where = path[:-1] or "The value"
                self.problems.append(f"{where} is or holds a hidden value, which is never stored")
            names = getattr(value, "_fields", None) if isinstance(value, tuple) else None
            if not names:
                return value
            as_array = _fitting(self._options(schema), "array")
            return value if as_array else dict(zip(names, value, strict=True))
        stated = schema.get("type") if isinstance(schema, dict) else None
        if kind == stated and kind not in ("array", "object", "number") and "format" not in schema:
            return value
        options = self._options(schema)
        if not (fitting := _fitting(options, kind)):
            for reading in _readings(value):
                if fitting := _fitting(options, KINDS[type(reading)]):
                    value = reading
                    break
        if isinstance(value, list):
            return [
                self.mend(item, _either(_item_schema(o, n) for o in fitting), f"{path}{n}.")
                for n, item in enumerate(value)
            ]
        if isinstance(value, dict):
            return self._mend_fields(value, fitting, path)
        if wanted := self._loss(value, options, fitting):
            self.problems.append(f"{path[:-1] or 'The value'} must be {wanted}")
        return value

    def _mend_fields(self, value: Json, options: list[Json], path: str) -> Json:
        if len(options) > 1:
            options = [option for option in options if _could_be(option, value)] or options
        mended = {}
        for key, item in value.items():
            if len(options) == 1:
                field = self._field(options[0], key)
            else:
                field = _either(filter(None, (self._field(each, key) for each in options)))
            # Models write null for a field that they mean to leave out.
            left_out = item is None and not _fitting(self._options(field), "null")
            if not left_out or any(key in option.get("required", ()) for option in options):
                mended[key] = self.mend(item, field, f"{path}{key}.")
        return mended

    def _field(self, schema: Json, key: str) -> Any:
        fields = schema.get("properties", {})
        if key in fields:
            return fields[key]
        for name in self.shape._other_names.get(key, ()) if fields else ():
            if name in fields:
                return fields[name]
        patterns = schema.get("patternProperties", {})
        return _either(patterns.values()) if patterns else schema.get("additionalProperties")

    def _loss(self, value: Any, options: list[Json], fitting: list[Json]) -> str | None:
        """What should have been written, if converting this value would change its meaning."""
        kinds = dict.fromkeys(option.get("type", "any") for option in options)
        if isinstance(value, bool):
            return None if fitting else f"{' or '.join(kinds)}, not {json.dumps(value)}"
        if isinstance(value, str):
            formats = [option.get("format", "") for option in fitting]
            if formats and all(each in _DATES for each in formats) and _NUMERIC.fullmatch(value):
                return f'written like "{_DATES[formats[0]]}"'  # 20300131 would be a time in 1970
            if value == MASK and "password" in formats:
                return "the secret itself, which is never stored, and not its mask"
            if self.shape.finite and "number" in kinds and _NOT_FINITE.fullmatch(value):
                return None if fitting else "a finite number"
        elif isinstance(value, float):
            if not math.isfinite(value):
                return "a finite number" if self.shape.finite and "any" not in kinds else None
            if not fitting and "string" in kinds:
                return "a string, in quotes"  # by now, 3.10 can't be told from 3.1
            if not fitting and "integer" in kinds and value.is_integer():
                return "an integer, with all its digits and no point or exponent"
        elif isinstance(value, int) and abs(value) > MAX_EXACT and not self.shape._is_schema:
            rounded = value.bit_length() > 1000 or float(value) != value
            if rounded and kinds.keys() - {"null"} == {"number"}:
                return "a number that a float can hold exactly, or written with an exponent"
        return None

    def _options(self, schema: Any) -> list[Json]:
        """The alternatives that a schema allows, each with its reference followed."""
        if not isinstance(schema, dict):
            return [{}]
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            target = self.shape.schema.get("$defs", {}).get(name, {})
            return [{}] if "$ref" in target else self._options(target)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            base = {key: part for key, part in schema.items() if key not in ("anyOf", "oneOf")}
            return [base | option for choice in choices for option in self._options(choice)]
        if isinstance(schema.get("type"), list):
            return [schema | {"type": kind} for kind in schema["type"]]
        return [schema]

    def _revive(self, fields: Fields) -> Any:
        """A stored object as itself, if the type has a place for its class, or else as data."""
        if not self.shape._is_plain and fields.unchanged:
            value = self.shape._restorer.guess(fields.stored)
            if not isinstance(value, Fields):
                return value
        return dict(fields)


def _fitting(options: list[Json], kind: str) -> list[Json]:
    kinds = (None, kind, "number") if kind == "integer" else (None, kind)
    return [option for option in options if option.get("type") in kinds]


def _readings(value: Any) -> Iterator[Any]:
    """Other JSON values that say exactly the same."""
    if isinstance(value, str):
        try:
            encode(read := json.loads(value))  # refuses what is nested too deeply to store
        except (ValueError, RecursionError):
            return
        if not isinstance(read, float) or math.isfinite(read):
            yield read
        if isinstance(read, float):
            yield from _readings(read)
    elif type(value) is float and value.is_integer() and abs(value) < MAX_EXACT:
        yield int(value)
    elif type(value) is int:
        yield str(value)


def _either(schemas: Iterable[Any]) -> Any:
    found = list(schemas)
    return found[0] if len(found) == 1 else {"anyOf": found}


def _item_schema(array: Json, position: int) -> Any:
    first = array.get("prefixItems", ())
    return first[position] if position < len(first) else array.get("items")


def _could_be(schema: Json, value: Json) -> bool:
    """Whether an object has the required fields and the constants of one member of a union."""
    fields = schema.get("properties", {})
    constants = {k: f["const"] for k, f in fields.items() if isinstance(f, dict) and "const" in f}
    complete = all(key in value for key in schema.get("required", ()))
    return complete and all(value.get(key, each) == each for key, each in constants.items())


def _is_json(hint: Any) -> bool:
    """Whether a type has only values that JSON holds as they are."""
    if hint in (Any, None, *KINDS):
        return True
    return get_origin(hint) in (list, dict, type(int | str)) and all(map(_is_json, get_args(hint)))


def _schema_check(schema: Json) -> Callable[[Any], Any]:
    import fastjsonschema

    try:
        validate = fastjsonschema.compile(
            _draft_7(schema),
            use_default=False,
            use_formats=False,
            fast_fail=False,
            detailed_exceptions=False,  # the details copy the schema, with its references expanded
        )
    except (fastjsonschema.JsonSchemaException, re.error, TypeError, AttributeError) as error:
        raise UsageError(f"Not a valid JSON Schema: {error}") from error

    def check(value: Any) -> Any:
        try:
            validate(plain(encode(value)))
        except fastjsonschema.JsonSchemaException as error:
            found = (e.message.removeprefix("data.") for e in getattr(error, "errors", [error]))
            raise _problems(text.removeprefix("data ")[:200] for text in found) from error
        return value

    return check


def _draft_7(schema: Json) -> Json:
    """The validator knows tuples only by their older keywords."""
    schema = map_children(schema, _draft_7)
    if "prefixItems" in schema:
        schema |= {"items": schema["prefixItems"], "additionalItems": schema.get("items", True)}
    if "const" in schema:  # without its detailed exceptions, it can't compile this keyword
        schema["enum"] = [schema.pop("const")]
    return schema


def _problems(found: Iterable[str]) -> ToolError:
    lines = list(found)
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = [f"and {len(lines) - MAX_PROBLEMS} more"]
    return ToolError("; ".join(lines))
