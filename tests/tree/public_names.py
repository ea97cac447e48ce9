"""Finds the names that a header offers, by following its braces. It knows as much C++ as Tutti's headers use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# A paragraph of a header that starts like this is no part of the API.
OWN_USE = re.compile(r"/// For Tutti's own use.*?\n(\n|(?=\};))", re.DOTALL)
NOISE = re.compile(r'//.*|/\*.*?\*/|"(?:\\.|[^"\\])*"|^#(?:.*\\\n)*.*|\[\[.*?\]\]|\bTUTTI_\w+|\binline\b', re.MULTILINE)
TOKEN = re.compile(r"operator\b\s*(?:\(\)|[^(]*)|\w+|::|\S")
CLOSER = {"(": ")", "{": "}", "<": ">"}
NOT_NAMES = {"requires", "decltype", "noexcept", "explicit", "sizeof"}


@dataclass(frozen=True)
class Name:
    owner: str  # The class or enumeration that it is a member of, if any.
    name: str


def _skip(tokens: Iterator[str], opener: str) -> list[str]:
    """Consumes the tokens up to the bracket that closes `opener`, and returns them."""
    depth, inside = 1, []
    for token in tokens:
        depth += (token == opener) - (token == CLOSER[opener])
        if depth == 0:
            break
        inside.append(token)
    return inside


def _declared_by(head: list[str]) -> str | None:
    """The name of a function, variable, alias or concept: the word before its parameters, initializer or end."""
    if any(token.startswith("operator") or token in ("friend", "static_assert", "~") for token in head):
        return None
    if head[0] in ("class", "struct") or (head[0] == "using" and "=" not in head):
        return None
    for word, following in zip(head, [*head[1:], ";"], strict=True):
        if following in ("(", "=", "{", ";") and word.isidentifier() and word not in NOT_NAMES:
            return word
    return None


def _names_in_block(head: list[str], body: list[str], owner: str) -> Iterator[Name]:
    """Of a namespace, an enumeration or a class."""
    if head[0] == "namespace":
        if "detail" not in head:
            yield from _names_in(iter(body), "", is_public=True)
        return
    at = 2 if head[:2] == ["enum", "class"] else 1
    if head[at + 1 : at + 2] == ["::"]:  # It specialises another library's template.
        return
    yield Name(owner, head[at])
    if head[0] == "enum":
        yield from (Name(head[at], word) for before, word in zip([",", *body], body, strict=False) if before == ",")
    else:
        yield from _names_in(iter(body), head[at], is_public=head[0] == "struct")


def _names_in(tokens: Iterator[str], owner: str, is_public: bool) -> Iterator[Name]:
    head: list[str] = []
    for token in tokens:
        if token == "<" and head == ["template"]:
            _skip(tokens, token)
            head = []
        elif token in ("class", "struct") and head[:1] == ["requires"]:
            head = [token]
        elif token == ":" and head in (["public"], ["protected"], ["private"]):
            is_public, head = head == ["public"], []
        elif token == "(" or (token == "<" and "=" not in head):
            _skip(tokens, token)
            head.append(token)
        elif token in ("{", ";"):
            body = _skip(tokens, token) if token == "{" else []
            if is_public and head:
                if token == "{" and head[0] in ("namespace", "class", "struct", "enum"):
                    yield from _names_in_block(head, body, owner)
                elif head[0].isidentifier() and (name := _declared_by(head)):
                    yield Name(owner, name)
            head = []
        else:
            head.append(token)


def public_names(header: str) -> set[Name]:
    """Its macros, and whatever is public and outside `detail`, but for operators."""
    defined = re.findall(r"^#define (TUTTI_\w+)", header, re.MULTILINE)
    macros = {Name("", macro) for macro in defined if f"#undef {macro}\n" not in header}
    tokens = TOKEN.findall(NOISE.sub("", OWN_USE.sub("", header)))
    return macros | set(_names_in(iter(tokens), "", is_public=True))
