"""Fields' docstrings reach the schema, though they are read only when it is asked for."""

from pydantic import Field, create_model

from knotwork.support.records import Record


class Parent(Record):
    kept: int = 0
    """From the parent,
    on two lines."""
    replaced: int = 0
    """The parent's."""


class Child(Parent):
    replaced: int = 1
    lambda_: float = Field(default=1, alias="lambda")
    """Under its alias."""
    inner: Parent | None = None
    """Beside a reference."""


def described(record):
    return {name: own.get("description") for name, own in record.model_json_schema()["properties"].items()}


def test_descriptions_are_inherited_until_a_field_is_declared_again():
    expected = {"kept": "From the parent,\non two lines.", "lambda": "Under its alias.", "inner": "Beside a reference."}
    assert described(Child) == expected | {"replaced": None}


def test_a_record_made_at_run_time_has_those_of_its_parents():
    assert described(create_model("Made", __base__=Parent, more=int)) == described(Parent) | {"more": None}
