"""GraphML and GEXF, in any of their namespaces."""

import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gnnjax.data._file import EarlierFile, File, check_xml
from gnnjax.data._formats.graph_files.listing import (
    Attributes,
    Listing,
    get_only_graph,
    parse_number,
)

Declarations = dict[str | None, Element]  # the elements that declare attributes, by their ids

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_NUMBER_TYPE = re.compile("(big)?(int|integer|long|short|byte|float|double|decimal)")
# Our name for each, and the element and the attribute in which yEd keeps it.
_YED_DRAWING = (("x", "Geometry", "x"), ("y", "Geometry", "y"), ("shape_type", "Shape", "type"))


def parse_graphml(file: File, content: bytes) -> Listing:
    """Returns the graph in a GraphML file's bytes. Nested graphs become part of it."""
    root, graph = _parse_xml(content)
    if graph.find(".//{*}hyperedge") is not None:
        raise ValueError("it has hyperedges; make each a node, with an edge to each member")
    listing = Listing(directed=graph.get("edgedefault") == "directed")
    keys = root.findall("{*}key")
    declared = {key.get("id"): key for key in keys}

    defaults = _read_graphml_defaults(keys, "node")
    for node in graph.iterfind(".//{*}node"):
        listing.add_node(node.get("id"), defaults | _read_graphml_data(node, declared))
    defaults = _read_graphml_defaults(keys, "edge")
    for edge in graph.iterfind(".//{*}edge"):
        directed = _TRUTHS.get(edge.get("directed", ""), listing.directed)
        attributes = defaults | _read_graphml_data(edge, declared)
        listing.add_edge(edge.get("source"), edge.get("target"), directed, attributes)

    # Gephi names the keys of a layout by themselves, and yEd has elements of its own.
    if {"x", "y"} <= set(declared) or any(key.get("yfiles.type") for key in keys):
        listing.roles = dict.fromkeys(("x", "y", "z", "shape_type"), "drawing")
    return listing


def parse_gexf(file: File, content: bytes) -> Listing:
    """Returns the graph in a GEXF file's bytes."""
    _, graph = _parse_xml(content)
    default_type = graph.get("defaultedgetype", "undirected")
    listing = Listing(directed=default_type == "directed")
    earlier_rules = isinstance(file, EarlierFile)

    declared = _find_gexf_declarations(graph, "node")
    for node in graph.iterfind(".//{*}node"):
        listing.add_node(node.get("id"), _read_gexf_attributes(node, declared, earlier_rules))
    declared = _find_gexf_declarations(graph, "edge")
    for edge in graph.iterfind(".//{*}edge"):
        directed = edge.get("type", default_type) == "directed"
        attributes = _read_gexf_attributes(edge, declared, earlier_rules)
        listing.add_edge(edge.get("source"), edge.get("target"), directed, attributes)

    for name in {name for attributes in listing.nodes.values() for name in attributes}:
        values = [attributes.get(name) for attributes in listing.nodes.values()]
        lengths = {len(value) if isinstance(value, list) else None for value in values}
        if len(lengths) > 1:
            listing.roles[name] = "lists of different lengths"
    return listing


def _parse_xml(content: bytes) -> tuple[Element, Element]:
    """Returns an XML file's root element, and the one <graph> directly below it.

    Rejects XML that is unsafe or malformed, and a root with no graph or with several.
    """
    check_xml(content)
    root = ElementTree.fromstring(content.lstrip())
    return root, get_only_graph(root.findall("{*}graph"))


def _read_graphml_defaults(keys: list[Element], owner: str) -> Attributes:
    """Returns the default values by name of the attributes of `owner`, "node" or "edge".

    Keys that are declared for "all" count too, and keys without a default are left out.
    """
    defaults = {}
    for key in keys:
        if key.get("for", "all") in (owner, "all") and key.find("{*}default") is not None:
            defaults.update(_read_graphml_value(key, key.findtext("{*}default")))
    return defaults


def _read_graphml_data(element: Element, declared: Declarations) -> Attributes:
    """Returns the attributes that a node or an edge states itself, as their declared types.

    A <data> that holds elements is read as yEd's drawing. Rejects a key that is not `declared`.
    """
    attributes = {}
    for data in element.findall("{*}data"):
        key = data.get("key")
        if key not in declared:
            raise ValueError(f"the key {key!r} is not declared")
        if len(data) > 0:  # it holds elements, and not text
            attributes.update(_read_yed_data(data))
        else:
            attributes.update(_read_graphml_value(declared[key], data.text))
    return attributes


def _read_graphml_value(key: Element, text: str | None) -> Attributes:
    """Returns {name: value} for one attribute, with the name and the type that its `key` declares.

    A key without a name gives its id. Empty text becomes None, and a misfit of the type stays text.
    """
    name = key.get("attr.name") or key.get("id", "")
    return {name: _parse_typed(key.get("attr.type", ""), text)}


def _read_yed_data(data: Element) -> Attributes:
    """Returns the "x", "y", "shape_type" and "label" in yEd's drawing of a node, as text.

    Those that the drawing lacks are left out.
    """
    attributes = {}
    for name, tag, field in _YED_DRAWING:
        for element in data.iterfind(f".//{{*}}{tag}"):
            attributes[name] = element.get(field)
    label = data.findtext(".//{*}NodeLabel")
    if label:
        attributes["label"] = label
    return attributes


def _find_gexf_declarations(graph: Element, owner: str) -> Declarations:
    """Returns the elements that declare the attributes of `owner`, "node" or "edge", by id."""
    elements = graph.iterfind(f"{{*}}attributes[@class='{owner}']/{{*}}attribute")
    return {element.get("id"): element for element in elements}


def _read_gexf_attributes(
    element: Element, declared: Declarations, earlier_rules: bool
) -> Attributes:
    """Returns a node's or an edge's built-in and declared attributes, with None for a gap.

    The built-in ones are "label", "kind" and "weight". A declared one has its type and its default,
    and "networkx_key" is dropped. Rejects an attribute that is undeclared or has differing values.

    Where the two share a name the declared one wins, but an empty declared weight takes the
    built-in value. Under `earlier_rules` the built-in ones win, and are left out where they have no
    value.
    """
    texts: dict[str | None, str | None] = {}
    for value in [*element.iterfind("{*}attvalues/*"), *element.iterfind("{*}attvalue")]:
        key = value.get("for") or value.get("id")
        text = value.get("value")
        # This keeps the first value, and compares any later one with it.
        if texts.setdefault(key, text) != text:
            raise ValueError(f"the attribute {key!r} changes over time; export a single snapshot")

    weight = _parse_typed("double", texts.pop("weight", None) or element.get("weight"))
    built_in = {"label": element.get("label"), "kind": element.get("kind"), "weight": weight}
    attributes = {}
    for key, declaration in declared.items():
        name = declaration.get("title") or str(key)
        text = texts.pop(key, declaration.findtext("{*}default"))
        attributes[name] = _parse_typed(declaration.get("type", ""), text)
    if texts:  # the declared ones have all been popped
        raise ValueError(f"the attribute {texts.popitem()[0]!r} is not declared")
    attributes.pop("networkx_key", None)

    if earlier_rules:
        return attributes | {name: value for name, value in built_in.items() if value is not None}
    # A file may declare a weight, and yet write it as the built-in one.
    for name in attributes:
        if name.lower() == "weight" and attributes[name] is None:
            attributes[name] = built_in.pop("weight", None)
    return built_in | attributes


def _parse_typed(type_name: str, text: str | None) -> Any:
    """Returns the text as its declared type: a boolean, a number, or a list of values.

    Returns None if the text is empty or None. Text that does not fit its type stays text, as does
    that of any other type, lists of strings included.
    """
    if not text:
        return None
    type_name = type_name.lower()
    if type_name.startswith("list") and type_name not in ("liststring", "listchar"):
        items = re.findall(r"[^\s\[\](),|;]+", text)
        return [_parse_typed(type_name.removeprefix("list"), item) for item in items]
    if type_name == "boolean":
        return _TRUTHS.get(text.strip().lower(), text.strip())
    if _NUMBER_TYPE.fullmatch(type_name):
        return parse_number(text.strip())
    return text
