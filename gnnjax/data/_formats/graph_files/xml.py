"""GraphML and GEXF, in any of their namespaces."""

import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gnnjax.data._file import EarlierFile, File, check_xml
from gnnjax.data._formats.graph_files.listing import Attributes, Listing, number, only

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_NUMBERS = re.compile("(big)?(int|integer|long|short|byte|float|double|decimal)")


def graphml(file: File, content: bytes) -> Listing:
    root, graph = _root_and_graph(content)
    if graph.find(".//{*}hyperedge") is not None:
        raise ValueError("it has hyperedges; make each a node, with an edge to each member")
    keys, listing = root.findall("{*}key"), Listing(graph.get("edgedefault") == "directed")
    by_id = {key.get("id"): key for key in keys}
    defaults = {
        of: dict(_entry(key, key.findtext("{*}default")) for key in keys if _is_for(key, of))
        for of in ("node", "edge")
    }

    def attributes(element: Element, of: str) -> Attributes:
        about = dict(defaults[of])
        for data in element.findall("{*}data"):
            if data.get("key") not in by_id:
                raise ValueError(f"the key {data.get('key')!r} is not declared")
            about |= _of_yed(data) if len(data) else [_entry(by_id[data.get("key")], data.text)]
        return about

    for node in graph.iterfind(".//{*}node"):
        listing.add_node(node.get("id"), attributes(node, "node"))
    for edge in graph.iterfind(".//{*}edge"):
        directed = _TRUTHS.get(edge.get("directed", ""), listing.directed)
        listing.add_edge(edge.get("source"), edge.get("target"), directed, attributes(edge, "edge"))
    # Gephi names the keys of a layout by themselves, and yEd has elements of its own.
    if {"x", "y"} <= {*by_id} or any(key.get("yfiles.type") for key in keys):
        listing.roles = dict.fromkeys(("x", "y", "z", "shape_type"), "drawing")
    return listing


def _is_for(key: Element, of: str) -> bool:
    return key.get("for", "all") in (of, "all") and key.find("{*}default") is not None


def _entry(key: Element, text: str | None) -> tuple[str, Any]:
    return key.get("attr.name") or key.get("id", ""), _typed(key.get("attr.type", ""), text)


def _of_yed(data: Element) -> Attributes:
    places = (("x", "Geometry", "x"), ("y", "Geometry", "y"), ("shape_type", "Shape", "type"))
    about = {name: x.get(key) for name, tag, key in places for x in data.iterfind(f".//{{*}}{tag}")}
    return about | ({"label": label} if (label := data.findtext(".//{*}NodeLabel")) else {})


def gexf(file: File, content: bytes) -> Listing:
    graph = _root_and_graph(content)[1]
    usual = graph.get("defaultedgetype", "undirected")
    listing = Listing(usual == "directed")
    declared = {
        of: {
            x.get("id"): x for x in graph.iterfind(f"{{*}}attributes[@class='{of}']/{{*}}attribute")
        }
        for of in ("node", "edge")
    }

    def attributes(element: Element, of: str) -> Attributes:
        texts: dict[str | None, str | None] = {}
        for each in [*element.iterfind("{*}attvalues/*"), *element.iterfind("{*}attvalue")]:
            key, text = each.get("for") or each.get("id"), each.get("value")
            if texts.setdefault(key, text) != text:
                raise ValueError(f"the attribute {key!r} changes over time; export one moment")
        own = {"label": element.get("label"), "kind": element.get("kind")}
        own["weight"] = _typed("double", texts.pop("weight", None) or element.get("weight"))
        about = {}
        for key, declaration in declared[of].items():
            text = texts.pop(key, declaration.findtext("{*}default"))
            about[declaration.get("title") or str(key)] = _typed(declaration.get("type", ""), text)
        if texts:
            raise ValueError(f"the attribute {texts.popitem()[0]!r} is not declared")
        about.pop("networkx_key", None)
        if isinstance(file, EarlierFile):
            return about | {name: value for name, value in own.items() if value is not None}
        weight = {
            name: own.pop("weight")
            for name, x in about.items()
            if x is None and name.lower() == "weight"
        }
        return own | about | weight

    for node in graph.iterfind(".//{*}node"):
        listing.add_node(node.get("id"), attributes(node, "node"))
    for edge in graph.iterfind(".//{*}edge"):
        directed = edge.get("type", usual) == "directed"
        listing.add_edge(edge.get("source"), edge.get("target"), directed, attributes(edge, "edge"))
    for name in {name for about in listing.nodes.values() for name in about}:
        values = [about.get(name) for about in listing.nodes.values()]
        if len({len(x) if isinstance(x, list) else None for x in values}) > 1:
            listing.roles[name] = "lists of different lengths"
    return listing


def _root_and_graph(content: bytes) -> tuple[Element, Element]:
    check_xml(content)
    root = ElementTree.fromstring(content.lstrip())
    return root, only(root.findall("{*}graph"))


def _typed(kind: str, text: str | None) -> Any:
    kind = kind.lower()
    if not text:
        return None
    if kind.startswith("list") and kind not in ("liststring", "listchar"):
        return [_typed(kind[4:], item) for item in re.findall(r"[^\s\[\](),|;]+", text)]
    if kind == "boolean":
        return _TRUTHS.get(text.strip().lower(), text.strip())
    return number(text.strip()) if _NUMBERS.fullmatch(kind) else text
