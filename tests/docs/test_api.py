"""docs/api.md lists the whole public interface, with the same signatures as the code."""

import inspect
import re
from dataclasses import is_dataclass
from operator import attrgetter
from pathlib import Path

from pydantic import BaseModel

import visattn

PAGE_PATH = Path(__file__).parents[2] / "docs" / "api.md"
ROW_PATTERN = re.compile(r"^\| `([\w.]+)(\(.*?\))?` \| (.*) \|$", re.MULTILINE)


def format_signature(name):
    """Format a public name's signature without annotations, or '' if users do not call it."""
    public_object = attrgetter(name)(visattn)
    is_record = isinstance(public_object, type) and (
        is_dataclass(public_object) or issubclass(public_object, BaseModel | Exception)
    )
    if is_record or not callable(public_object):
        return ""
    parameters = inspect.signature(public_object).parameters.values()
    unannotated = [
        parameter.replace(annotation=parameter.empty)
        for parameter in parameters
        if parameter.name != "self"
    ]
    return str(inspect.Signature(unannotated)).replace("'", '"')


def test_every_public_name_is_listed_with_page_link():
    descriptions = {
        name: description
        for name, _, description in ROW_PATTERN.findall(PAGE_PATH.read_text("utf-8"))
    }
    for name in [*visattn.__all__, *(f"plots.{name}" for name in visattn.plots.__all__)]:
        assert ".md" in descriptions[name], name


def test_documented_signatures_match_code():
    text = PAGE_PATH.read_text("utf-8")
    rows = ROW_PATTERN.findall(text)
    assert len(rows) == text.count("\n| `")
    documented = {name: signature for name, signature, _ in rows}
    assert documented == {name: format_signature(name) for name in documented}
